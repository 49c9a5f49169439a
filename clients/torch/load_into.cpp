// Overwrites the tensors of a module. Every check comes before the first write.

#include "clients/torch/keys.h"
#include "clients/torch/memory.h"
#include "clients/torch/outline.h"

namespace tensorcas::libtorch {
namespace {

/// An item of a saved state dict. It has a layout if it is a dense tensor.
struct Saved {
  Key key{};
  std::optional<Layout> layout{};
};

struct Match {
  /// Each tensor of the module that is to be overwritten, and the position of its saved item.
  std::vector<std::pair<Value, std::size_t>> pairs{};
  LoadIntoResult keys{};
};

/// Empty if the saved tensor can overwrite the target.
std::string misfit(const at::Tensor& target, const std::optional<Layout>& saved) {
  if (const char* problem = obstacle(target)) return problem;
  if (!saved) return "was not saved as a dense tensor";
  const Layout ours = layout_of(target);
  if (ours.dtype != saved->dtype || ours.shape != saved->shape) {
    return "is " + describe(ours) + ", but was saved as " + describe(*saved);
  }
  for (std::size_t d = 0; d < ours.shape.size(); ++d) {
    if (ours.shape[d] > 1 && ours.strides[d] == 0 && saved->strides[d] != 0) {
      return "is expanded, so its elements share memory";
    }
  }
  return "";
}

[[noreturn]] void refuse(const std::string& source, const std::vector<std::string>& problems,
                         const std::string& advice) {
  constexpr std::size_t kMostShown = 8;
  std::string message = source + " does not fit the module, so nothing was written" + advice + ":";
  for (std::size_t i = 0; i < std::min(problems.size(), kMostShown); ++i) {
    message += "\n  " + problems[i];
  }
  if (problems.size() > kMostShown) {
    message += "\n  and " + std::to_string(problems.size() - kMostShown) + " more";
  }
  throw InvalidArgumentError(message);
}

bool is_same_view(const at::Tensor& a, const at::Tensor& b) {
  return a.has_storage() && b.has_storage() && a.is_alias_of(b) && a.dtype() == b.dtype() &&
         a.storage_offset() == b.storage_offset() && a.sizes() == b.sizes() &&
         a.strides() == b.strides();
}

Match match(const torch::nn::Module& module, const std::vector<Saved>& saved, bool strict,
            const std::string& source) {
  std::map<Key, std::size_t> unclaimed;
  for (std::size_t i = 0; i < saved.size(); ++i) unclaimed[saved[i].key] = i;

  Match result;
  std::vector<std::string> problems;
  Dict absent;
  const Value targets = state_dict(module);
  for (const auto& [key, target] : targets.dict()) {
    const auto claimed = unclaimed.extract(key);
    if (claimed.empty()) {
      absent.emplace_back(key, target);
      continue;
    }
    const std::string problem = misfit(target.tensor(), saved[claimed.mapped()].layout);
    if (!problem.empty()) problems.push_back(quote(text_of(key)) + " " + problem);
    result.pairs.emplace_back(target, claimed.mapped());
  }
  if (result.pairs.empty() && !absent.empty()) {
    refuse(source, {"none of its keys was saved, such as " + quote(text_of(absent.front().first))},
           "");
  }
  for (const auto& [key, target] : absent) {
    const auto is_tied = [&, &tensor = target.tensor()](const auto& pair) {
      return is_same_view(tensor, pair.first.tensor());
    };
    if (std::ranges::none_of(result.pairs, is_tied))
      result.keys.missing_keys.push_back(text_of(key));
  }
  for (const Saved& item : saved) {
    if (unclaimed.contains(item.key)) result.keys.unexpected_keys.push_back(text_of(item.key));
  }

  const std::size_t misfits = problems.size();
  if (strict) {
    for (const auto& key : result.keys.unexpected_keys) {
      problems.push_back(quote(key) + " is not in the module");
    }
    for (const auto& key : result.keys.missing_keys) {
      problems.push_back(quote(key) + " was not saved");
    }
  }
  if (problems.empty()) return result;
  refuse(source, problems, problems.size() > misfits ? " (strict = false allows other keys)" : "");
}

/// Whether each tensor's memory meets that of another, so that the order of writing matters. Of
/// tensors that are the same view, only the last should be passed.
std::vector<bool> overlapping(const std::vector<at::Tensor>& tensors) {
  using Place = std::pair<std::string, std::uintptr_t>;
  std::vector<std::pair<Place, std::size_t>> starts;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].numel() == 0) continue;
    const auto address = reinterpret_cast<std::uintptr_t>(tensors[i].const_data_ptr());
    starts.push_back({{tensors[i].device().str(), address}, i});
  }
  std::ranges::sort(starts);
  std::vector<bool> found(tensors.size());
  Place end;
  std::size_t furthest = 0;
  for (const auto& [start, i] : starts) {
    if (start < end) found[i] = found[furthest] = true;
    if (const Place own{start.first, start.second + layout_of(tensors[i]).extent()}; own > end) {
      end = own;
      furthest = i;
    }
  }
  return found;
}

/// Drops each pair whose tensor a later pair overwrites, as happens with tied weights.
void keep_last_of_tied(std::vector<std::pair<Value, std::size_t>>& pairs) {
  std::map<const void*, std::vector<at::Tensor>> later;
  std::vector<std::pair<Value, std::size_t>> kept;
  for (auto pair = pairs.rbegin(); pair != pairs.rend(); ++pair) {
    const at::Tensor& tensor = pair->first.tensor();
    std::vector<at::Tensor>& rivals = later[tensor.const_data_ptr()];
    const auto is_tied = [&](const at::Tensor& rival) { return is_same_view(tensor, rival); };
    if (std::ranges::any_of(rivals, is_tied)) continue;
    rivals.push_back(tensor);
    kept.push_back(*pair);
  }
  pairs.assign(kept.rbegin(), kept.rend());
}

}  // namespace

LoadIntoResult load_into(const Store& store, const std::string& name, torch::nn::Module& module,
                         const LoadIntoOptions& options) {
  Snapshot snapshot = store.open(name, with_torch_hooks(options.hooks));
  const auto members = Outline(snapshot, options.key).members();
  std::vector<std::size_t> entries;
  for (const auto& [key, id] : members) {
    if (id) entries.push_back(id->entry);
  }
  const std::vector<StoredTensor> found = snapshot.tensors(entries);

  std::vector<Saved> saved;
  std::vector<const StoredTensor*> stored;
  const StoredTensor* next = found.data();
  for (const auto& [key, id] : members) {
    saved.push_back({key, id ? std::optional(next->layout) : std::nullopt});
    stored.push_back(id ? next++ : nullptr);
  }
  auto [pairs, keys] = match(module, saved, options.strict, quote(name));
  for (const auto& [target, position] : pairs) bump_version(target.tensor());
  keep_last_of_tied(pairs);

  std::vector<at::Tensor> targets;
  for (const auto& [target, position] : pairs) targets.push_back(target.tensor());
  await_copies(targets);

  const std::vector<bool> is_entangled = overlapping(targets);
  std::vector<StorageRead> reads;
  std::vector<std::pair<at::Tensor, const StoredTensor*>> copied;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const StoredTensor* source = stored[pairs[i].second];
    if (source->layout.extent() == 0) continue;
    const std::optional<MutableBuffer> into = destination(targets[i], source->layout);
    if (into && !is_entangled[i]) {
      reads.push_back({source->storage, source->layout.offset, *into});
    } else {
      copied.emplace_back(targets[i], source);
    }
  }
  snapshot.reader().read(reads);

  for (const auto& [target, source] : copied) {
    Layout layout = source->layout;
    const Allocation copy(layout.extent(), c10::kCPU);
    const StorageRead read{source->storage, std::exchange(layout.offset, 0), copy.buffer()};
    snapshot.reader().read({&read, 1});
    overwrite(target, copy.view(layout));
  }
  return keys;
}

LoadIntoResult load_state_dict(torch::nn::Module& module, const Value& state, bool strict) {
  std::vector<Saved> saved;
  for (const auto& [key, item] : state.dict()) {
    const bool is_dense = item.kind() == Value::Kind::kTensor && obstacle(item.tensor()) == nullptr;
    saved.push_back({key, is_dense ? std::optional(layout_of(item.tensor())) : std::nullopt});
  }
  const auto [pairs, keys] = match(module, saved, strict, "the state dict");
  for (const auto& [target, position] : pairs) {
    overwrite(target.tensor(), state.dict()[position].second.tensor());
  }
  return keys;
}

}  // namespace tensorcas::libtorch
