// torch_peer STORE copy FROM TO [KEY]     loads a snapshot, or one key of it, and saves it again
// torch_peer STORE start OPTIMIZER TO     trains a new model for one step
// torch_peer STORE resume OPTIMIZER FROM TO STEPS

#include <iostream>

#include "tests/clients/trainer.h"

int main(int argc, char** argv) try {
  namespace libtorch = tensorcas::libtorch;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const tensorcas::Store store(words.at(0));
  const std::string& verb = words.at(1);

  if (verb == "copy") {
    const std::string& to = words.at(3);
    const tensorcas::KeyPath key(words.begin() + 4, words.end());
    libtorch::save(store, to, libtorch::load(store, words[2], {.key = key}));
  } else if (verb == "start") {
    tensorcas::test::Trainer trainer(words.at(2), /*is_tuned=*/true);
    trainer.train(1);
    libtorch::save(store, words.at(3), trainer.checkpoint());
  } else {
    tensorcas::test::Trainer trainer(words.at(2), /*is_tuned=*/false);
    trainer.resume(store, words.at(3));
    trainer.train(std::stoi(words.at(5)));
    libtorch::save_async(store, words[4], trainer.checkpoint()).get();
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
