#pragma once

// A Postponement lets a thread stage several asynchronous saves in a row, without the background
// work of the first taking cores and memory bandwidth from the staging of the others.

#include <chrono>
#include <memory>

namespace tensorcas {

class StartGate;

/// The saves that the creating thread hands to save_async() while this lives are staged as usual,
/// and their background work begins when it ends. It ends by itself after `at_most`, when staging
/// runs out of budget, and when a method of Store waits for one of those saves.
class Postponement {
 public:
  explicit Postponement(std::chrono::milliseconds at_most);
  Postponement(const Postponement&) = delete;
  Postponement& operator=(const Postponement&) = delete;
  ~Postponement() { end(); }

  /// Any thread may call it, any number of times.
  void end();

 private:
  std::shared_ptr<StartGate> gate_;
};

}  // namespace tensorcas
