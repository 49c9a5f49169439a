// Runs the tests, or else plays the C++ side of tests/python/test_libtorch.py:
//
//   torch_tests peer STORE copy FROM TO [KEY...]    loads a snapshot, or a part, and saves it again
//   torch_tests peer STORE start OPTIMIZER TO       trains a new model for one step
//   torch_tests peer STORE resume OPTIMIZER FROM TO STEPS
//   torch_tests peer STORE record OPTIMIZER TRACE   records a step, and saves the state after it
//   torch_tests peer STORE replay TRACE TO          saves a replay's outputs

#include <gmock/gmock.h>

#include <iostream>

#include "tensorcas/torch_capture.h"
#include "tests/clients/trainer.h"

namespace tensorcas::test {
namespace {

void act_as_peer(const std::vector<std::string>& words) {
  const Store store(words.at(0));
  const std::string& verb = words.at(1);

  if (verb == "copy") {
    const std::string& to = words.at(3);
    const KeyPath key(words.begin() + 4, words.end());
    libtorch::save(store, to, libtorch::load(store, words[2], {.key = key}));
  } else if (verb == "start") {
    Trainer trainer(words.at(2), /*is_tuned=*/true);
    trainer.train(1);
    libtorch::save(store, words.at(3), trainer.checkpoint());
  } else if (verb == "record") {
    Trainer trainer(words.at(2), /*is_tuned=*/true);
    libtorch::Recording recording(store, words.at(3));
    recording.input("", trainer.model());
    trainer.train(2);
    recording.finish();
    libtorch::save(store, words[3], libtorch::state_dict(trainer.model()));
  } else if (verb == "replay") {
    const libtorch::NamedTensors outputs = libtorch::replay(store, words.at(2));
    libtorch::save(store, words.at(3), libtorch::Dict(outputs.begin(), outputs.end()));
  } else {
    Trainer trainer(words.at(2), /*is_tuned=*/false);
    trainer.resume(store, words.at(3));
    trainer.train(std::stoi(words.at(5)));
    libtorch::save_async(store, words[4], trainer.checkpoint());  // It must finish during exit.
  }
}

}  // namespace
}  // namespace tensorcas::test

int main(int argc, char** argv) try {
  if (argc > 1 && std::string_view(argv[1]) == "peer") {
    tensorcas::test::act_as_peer({argv + 2, argv + argc});
    return 0;
  }
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
