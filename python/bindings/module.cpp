#include "python/bindings/module.h"

NB_MODULE(_core, module) {
  using namespace tensorcas::python;
  // A store that a traceback or a daemon thread holds at exit is not a leak worth a warning.
  nanobind::set_leak_warnings(false);
  bind_errors();
  bind_tensors(module);
  bind_tensors_to_save(module);
  bind_snapshot(module);
  bind_store(module);
  bind_follow(module);
  bind_organise(module);
  bind_comparison(module);
  bind_parts(module);
  bind_folders(module);
  bind_command_line(module);
  bind_cache(module);
  bind_capture(module);
  bind_diverge(module);
}
