#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

namespace tensorcas::test {

/// Runs `body` with dispatch forced to each SIMD target that this CPU supports.
template <class Body>
void for_each_simd_target(const Body& body) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace tensorcas::test
