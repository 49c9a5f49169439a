#include "store/backends/distance.h"

#include <algorithm>
#include <thread>

#include "support/parallel.h"

namespace tensorcas {

void in_lanes(const Backend& backend, std::size_t count,
              const std::function<void(std::size_t)>& request) {
  parallel_for(count, lanes_of(backend), [&](std::size_t i, int /*worker*/) { request(i); });
}

bool eventually(std::chrono::milliseconds lag, const std::function<bool()>& look) {
  using namespace std::chrono_literals;
  for (auto waited = 0ms; !look();) {
    if (waited >= lag) return false;
    const auto pause = std::clamp(waited, 1ms, 500ms);
    std::this_thread::sleep_for(pause);
    waited += pause;
  }
  return true;
}

std::unique_ptr<FileReader> open_eventually(Backend& backend, const std::string& name) {
  std::unique_ptr<FileReader> file;
  eventually(backend.lag(), [&] { return (file = backend.open(name)) != nullptr; });
  return file;
}

}  // namespace tensorcas
