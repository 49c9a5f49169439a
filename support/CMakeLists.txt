tensorcas_layer(support USES deps::fmt deps::json deps::utfcpp deps::xxhash Threads::Threads)
