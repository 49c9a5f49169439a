#include "store/backend/latency.h"

#include <algorithm>
#include <thread>

#include "support/parallel.h"

namespace tensorcas {

void parallel_requests(const Backend& backend, std::size_t count,
                       const std::function<void(std::size_t)>& request) {
  parallel_for(count, request_concurrency(backend),
               [&](std::size_t i, int /*worker*/) { request(i); });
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
