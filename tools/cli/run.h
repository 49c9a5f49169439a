#pragma once

// The entry point of the command line. Both the `tensorcas` program and `python -m tensorcas` call
// it. Only Python can open a store at a URL, so the program hands such commands over to Python.

#include <functional>
#include <string>
#include <vector>

#include "tensorcas/store.h"

namespace tensorcas::cli {

/// What differs between the program and the Python module.
struct Environment {
  std::function<Store(const std::string& url, const StoreOptions&)> open_url;
  std::string python;  ///< An interpreter that has tensorcas.

  /// Replaces this process with Python running the module.
  [[noreturn]] void exec_python(const std::string& module,
                                std::vector<std::string> arguments) const;
};

/// Runs one command, prints any error, and returns the exit status. `arguments` leave out the
/// program's name.
int run(const std::vector<std::string>& arguments, const Environment& environment);

}  // namespace tensorcas::cli
