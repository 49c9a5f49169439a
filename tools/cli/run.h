#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tensorcas/store.h"

namespace tensorcas::cli {

/// What differs between the program and the Python module, which runs the same commands on URLs.
struct Host {
  std::function<Store(const std::string& url, const StoreOptions&)> open_url;
  std::string python;  ///< An interpreter that has tensorcas.

  Store open(const std::string& location, bool create) const {
    const StoreOptions options{.create = create};
    return is_url(location) ? open_url(location, options) : Store(location, options);
  }
  /// Replaces this process with Python running the module.
  [[noreturn]] void become(const std::string& module, std::vector<std::string> arguments) const;
};

/// `arguments` leave out the program's name. Returns the exit status.
int run(std::vector<std::string> arguments, const Host& host);

}  // namespace tensorcas::cli
