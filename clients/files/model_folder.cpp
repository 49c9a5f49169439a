#include "clients/files/model_folder.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "clients/files/parsed_file.h"
#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

/// In the order in which transformers, diffusers and PEFT look.
constexpr std::array<std::string_view, 6> kWeightNames = {"model.safetensors",
                                                          "pytorch_model.bin",
                                                          "diffusion_pytorch_model.safetensors",
                                                          "diffusion_pytorch_model.bin",
                                                          "adapter_model.safetensors",
                                                          "adapter_model.bin"};

/// A file that loading can start from: all the weights, or the index of their shards.
struct EntryPoint {
  std::string variant;
  std::size_t rank;  ///< In kWeightNames, or past its end for an index with another name.
  bool is_index;
  std::string name;

  auto order() const { return std::tie(variant, rank, is_index, name); }
};

std::size_t rank_of_weights(std::string_view name) {
  return std::ranges::find(kWeightNames, name) - kWeightNames.begin();
}

/// What lies between a prefix and a suffix. Nothing unless the text has both, and more.
std::optional<std::string> text_between(std::string_view text, std::string_view prefix,
                                        std::string_view suffix) {
  const std::size_t ends = prefix.size() + suffix.size();
  if (text.size() <= ends || !text.starts_with(prefix) || !text.ends_with(suffix)) return {};
  return std::string(text.substr(prefix.size(), text.size() - ends));
}

/// For model-00001-of-00003.bin, the name without the first number, and the count.
std::optional<std::pair<std::string, std::size_t>> shard_series_of(const std::string& name) {
  constexpr std::size_t kDigits = 5;
  const std::size_t of = name.rfind("-of-");
  if (of == std::string::npos || of < kDigits) return {};
  const std::string count = name.substr(of + 4, kDigits);
  const std::string digits = name.substr(of - kDigits, kDigits) + count;
  if (count.size() < kDigits || digits.find_first_not_of("0123456789") != std::string::npos)
    return {};
  return std::pair(name.substr(0, of - kDigits) + "*" + name.substr(of), std::stoul(count));
}

std::optional<EntryPoint> entry_point_in(const std::string& name) {
  for (const std::string suffix : {".safetensors", ".bin"}) {
    const std::size_t at = name.rfind(suffix);
    if (at == std::string::npos) continue;
    const std::string weights = name.substr(0, at + suffix.size());
    const std::string rest = name.substr(weights.size());
    if (rest.empty()) {
      const std::size_t dot = name.find('.');
      const std::size_t rank = rank_of_weights(name.substr(0, dot) + suffix);
      if (rank == kWeightNames.size() || shard_series_of(name)) return {};
      return EntryPoint{dot < at ? name.substr(dot + 1, at - dot - 1) : "", rank, false, name};
    }
    auto variant = rest == ".index.json" ? "" : text_between(rest, ".index.", ".json");
    if (!variant) variant = text_between(rest, ".", ".index.json");  // As older diffusers wrote.
    if (variant) return EntryPoint{*variant, rank_of_weights(weights), true, name};
  }
  return {};
}

bool may_hold_weights(const std::string& name) {
  const bool is_training_state = name.starts_with("training_args") ||
                                 name.starts_with("optimizer") || name.starts_with("scheduler");
  return !is_training_state && (name.ends_with(".safetensors") || name.ends_with(".bin"));
}

/// A download that stopped early may lack the index as well.
void check_shard_numbers(const std::set<std::string>& names) {
  std::map<std::pair<std::string, std::size_t>, std::size_t> found;
  for (const std::string& name : names) {
    if (const auto series = shard_series_of(name); series && may_hold_weights(name))
      ++found[*series];
  }
  for (const auto& [series, count] : found) {
    if (count >= series.second) continue;
    throw FormatError("it has only " + std::to_string(count) + " of its shards " +
                      quote(series.first) + "; download or copy the rest");
  }
}

std::optional<ModelFolder> sharded(const fs::path& folder, const std::string& index,
                                   const std::set<std::string>& names) {
  ModelFolder model;
  try {
    auto weight_map = read_weight_map(File::open(folder / index));
    if (!weight_map) return std::nullopt;
    model.weight_map = std::move(*weight_map);
  } catch (Error& error) {
    error.add_context("its index " + quote(index));
    throw;
  }
  // A download of one format often brings the index of another along.
  const auto is_here = [&](const auto& item) { return names.contains(item.second); };
  const auto is_elsewhere = [](const auto& item) {
    return item.second.find('/') != std::string::npos;
  };
  if ((std::ranges::none_of(model.weight_map, is_here) &&
       std::ranges::any_of(names, may_hold_weights)) ||
      std::ranges::any_of(model.weight_map, is_elsewhere)) {
    return std::nullopt;
  }
  for (const auto& [key, shard] : model.weight_map) {
    if (!names.contains(shard)) {
      throw FormatError("its shard " + quote(shard) + ", which " + quote(index) +
                        " names, is missing; download or copy it");
    }
    model.weight_files.insert(shard);
  }
  return model;
}

}  // namespace

std::optional<std::string> model_variant_of(const std::string& name) {
  const std::optional<EntryPoint> start = entry_point_in(name);
  if (!start || start->rank == kWeightNames.size()) return std::nullopt;
  return start->variant;
}

std::optional<ModelFolder> ModelFolder::in(const fs::path& folder,
                                           const std::set<std::string>& names) {
  const bool has_config = names.contains("config.json") || names.contains("adapter_config.json") ||
                          names.contains("trainer_state.json");
  std::vector<EntryPoint> starts;
  for (const std::string& name : names) {
    if (auto start = entry_point_in(name); start && (start->is_index || has_config))
      starts.push_back(std::move(*start));
  }
  std::ranges::sort(starts, {}, &EntryPoint::order);
  std::map<std::string, ModelFolder> variants;
  for (const EntryPoint& start : starts) {
    auto model = start.is_index ? sharded(folder, start.name, names) : ModelFolder{{start.name}};
    if (model) variants.try_emplace(start.variant, std::move(*model));
  }
  if (variants.size() == 1 || variants.contains("")) return variants.begin()->second;
  if (has_config) check_shard_numbers(names);
  const bool is_distributed =
      names.contains(".metadata") &&
      std::ranges::any_of(names, [](const std::string& name) { return name.ends_with(".distcp"); });
  return is_distributed ? std::optional(ModelFolder{.is_distributed = true}) : std::nullopt;
}

}  // namespace tensorcas::files
