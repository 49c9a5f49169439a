#pragma once

// A ReadSession is what all the reads of one operation share: its view of the log, the packs that
// it has open, and what it has learned about where objects lie.

#include "store/context/store_context.h"
#include "store/read/counting_backend.h"
#include "store/read/object_finder.h"

namespace tensorcas {

class FollowerCache;

struct ReadSession {
  explicit ReadSession(const StoreContext& store)
      : ReadSession(store, std::make_shared<CountingBackend>(store.backend), nullptr) {}

  /// A follower reads everything `through` a back end of its own, which rests on the counting one.
  ReadSession(const StoreContext& store, std::shared_ptr<CountingBackend> counting,
              const std::shared_ptr<Backend>& through)
      : counter(std::move(counting)),
        files(through ? through : counter),
        log(through ? *through : *store.backend, store.index_folder),
        readers(*files, store.options.threads),
        finder(log, readers, store.backend->is_remote()) {}

  std::shared_ptr<CountingBackend> counter;
  std::shared_ptr<Backend> files;
  IndexedLog log;
  PackReaders readers;
  ObjectFinder finder;
  std::shared_ptr<FollowerCache> cache{};  ///< Only a follower has one.
};

}  // namespace tensorcas
