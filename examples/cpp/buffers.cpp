// Saves a plain buffer twice, with one value changed, and loads it back.

#include <tensorcas/store.h>

#include <iostream>
#include <numeric>

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: buffers STORE\n";
    return 2;
  }
  const tensorcas::Store store(argv[1]);
  const auto layout = tensorcas::Layout::contiguous({"float32", 4}, {1024, 1024});

  std::vector<float> weights(layout.extent() / sizeof(float));
  std::iota(weights.begin(), weights.end(), 0.0F);
  // On a GPU: {pointer, bytes, tensorcas::Device::cuda(0), {stream}}.
  const tensorcas::ConstBuffer source{weights.data(), layout.extent()};
  const std::vector<tensorcas::TensorToSave> state = {{{"model", "weight"}, {layout, source}}};

  store.save("run/step-1", state);
  weights[0] = -1;
  const tensorcas::SaveResult result = store.save("run/step-2", state);
  std::cout << result.new_bytes << " of " << result.logical_bytes << " bytes were new\n";

  std::vector<float> restored(weights.size());
  const tensorcas::MutableBuffer target{restored.data(), layout.extent()};
  store.load_into(store.latest("run/").value(), {{{{"model", "weight"}, {layout, target}}}});
  return restored == weights ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
