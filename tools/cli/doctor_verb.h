#pragma once

#include "tools/cli/verbs.h"

namespace tensorcas::cli {

/// The arguments of `tensorcas doctor`, which needs no store.
class DoctorVerb : public Verbs {
 public:
  DoctorVerb(CLI::App& app, const Host& host);

 private:
  int mebibytes_ = 256;
};

}  // namespace tensorcas::cli
