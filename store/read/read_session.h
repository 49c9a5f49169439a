#pragma once

// A ReadSession is what all the reads of one operation share: its view of the log, the packs that
// it has open, and what it has learned about where objects lie.

#include "store/context/store_context.h"
#include "store/read/object_finder.h"

namespace tensorcas {

struct ReadSession {
  explicit ReadSession(const StoreContext& store)
      : log(store.open_log()),
        readers(*store.backend, store.options.threads),
        finder(log, readers, store.backend->is_remote()) {}

  IndexedLog log;
  PackReaders readers;
  ObjectFinder finder;
};

}  // namespace tensorcas
