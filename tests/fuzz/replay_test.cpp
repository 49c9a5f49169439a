// What `make fuzz` starts from and what it has found, without libFuzzer.

#include <random>

#include "tests/cpp/support/fixtures.h"
#include "tests/fuzz/targets.h"

namespace tensorcas::test {
namespace {

std::vector<std::string> target_names() {
  std::vector<std::string> names;
  for (const auto& [name, target] : fuzz::targets()) names.push_back(name);
  return names;
}

using Fuzz = testing::TestWithParam<std::string>;

TEST_P(Fuzz, SeedsAreAcceptedAndNeitherFindingsNorMutantsDoHarm) {
  const std::string& name = GetParam();
  const fuzz::Target accepts = fuzz::targets().at(name);
  std::mt19937 generator(1);
  int seeds = 0;
  for (const fs::path& path : files_in(fs::path(TENSORCAS_FUZZ_INPUTS) / name)) {
    SCOPED_TRACE(path);
    const Bytes input = read_file(path);
    const bool is_accepted = accepts(input);
    if (!path.filename().native().starts_with("seed-")) continue;
    EXPECT_TRUE(is_accepted);
    ++seeds;
    for (int trial = 0; trial < (name == "store" || name == "mending" ? 10 : 100); ++trial) {
      Bytes mutant = input;
      mutant[generator() % mutant.size()] = static_cast<std::byte>(generator());
      if (trial % 4 == 0) mutant.resize(generator() % mutant.size());
      accepts(mutant);
    }
  }
  EXPECT_GT(seeds, 0);
}

INSTANTIATE_TEST_SUITE_P(Of, Fuzz, testing::ValuesIn(target_names()),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace tensorcas::test
