tensorcas_layer(support USES deps::fmt deps::json deps::xxhash Threads::Threads)
