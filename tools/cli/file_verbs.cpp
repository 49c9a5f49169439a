// import, export, files and cat.
#include "tensorcas/files.h"
#include "tools/cli/deferred_stop.h"
#include "tools/cli/verb.h"

namespace tensorcas::cli {
namespace {

std::string count_files(std::uint64_t count) {
  return fmt::format("{} file{}", count, count == 1 ? "" : "s");
}

Json import_to_json(const ImportResult& result) {
  Json failures = Json::array();
  for (const auto& [file, reason] : result.failures)
    failures.push_back({{"path", file}, {"reason", reason}});
  return {{"names", result.names},
          {"failures", failures},
          {"files", result.files},
          {"logical_bytes", result.logical_bytes},
          {"stored_bytes", result.stored_bytes}};
}

void print_import(const ImportResult& result) {
  for (const std::string& each : result.names) fmt::print("imported {}\n", escape(each));
  const double share = static_cast<double>(result.stored_bytes) /
                       static_cast<double>(std::max<std::uint64_t>(result.logical_bytes, 1));
  fmt::print("{} of {} added {} to the store ({:.1f}%)\n", count_files(result.files),
             format_size(result.logical_bytes), format_size(result.stored_bytes), 100 * share);
  for (const auto& [file, reason] : result.failures)
    fmt::print(stderr, "tensorcas: cannot import {}: {}\n", quote(file), reason);
  if (!result.failures.empty())
    fmt::print("{} NOT imported: keep the originals of those\n", result.failures.size());
}

void add_import(Verb& program) {
  Verb& verb = program.add_store_verb(
      "import", "Store a file or a folder, creating the store if need be", "checkpoints runs/");
  const auto& path = verb.argument("path", "The file or folder");
  const auto& name =
      verb.option("--name", "For the snapshot; by default the last part of the path");
  const auto& parent = verb.option<std::optional<std::string>>(
      "--parent", "A snapshot that it resembles, such as its base model");
  const bool& overwrite = verb.flag("--overwrite", "Replace snapshots that hold other files");
  verb.action([&] {
    const Store store = verb.open_store_to_import(path);
    const ImportResult result = even_if_incomplete([&] {
      return import_path(store, path, name_for_import(name, path),
                         {parent, overwrite, ProgressLine().hooks()});
    });
    verb.fail_if(!result.failures.empty());
    verb.wants_json() ? print_json(import_to_json(result)) : print_import(result);
  });
}

void add_export(Verb& program) {
  Verb& verb =
      program.add_store_verb("export", "Write what was imported, or convert to .safetensors or .pt",
                             "checkpoints run1/step-100 model.safetensors --key model");
  const auto& name = verb.argument("name", "The snapshot, or a file or folder within an import");
  const auto& path = verb.argument("path", "The file or folder to write");
  const bool& overwrite = verb.flag(
      "--overwrite", "Replace the files that the snapshot has too; a folder's other files stay");
  const auto& key =
      verb.option<std::optional<std::string>>("--key", "Convert only this part, such as model");
  const auto& max_shard_size = verb.option<std::optional<std::string>>(
      "--max-shard-size", "Write a folder of shards for from_pretrained, of at most such as 5GB");
  const bool& untie =
      verb.flag("--untie", "In safetensors, write a tied weight under each of its keys");
  verb.action([&] {
    const Store store = verb.open_store();
    const auto [files, bytes, missing] = even_if_incomplete([&] {
      const DeferredStop stop;
      ProgressLine line;
      const auto shard_size =
          max_shard_size ? std::optional(size_from(*max_shard_size)) : std::nullopt;
      return export_path(store, name, path,
                         {overwrite, DeferredStop::checking(line.hooks()), key, shard_size, untie});
    });
    verb.fail_if(!missing.empty());
    if (verb.wants_json())
      return print_json({{"files", files}, {"bytes", bytes}, {"missing", missing}});
    fmt::print("wrote {} of {} to {}\n", count_files(files), format_size(bytes), escape(path));
    for (const std::string& each : missing) {
      fmt::print(
          stderr,
          "tensorcas: {} was left out, because its import failed, or it was removed or replaced\n",
          quote(each));
    }
  });
}

void add_files(Verb& program) {
  Verb& verb =
      program.add_store_verb("files", "List the files of an imported folder", "checkpoints gpt2");
  const auto& name = verb.argument("name", "The import, or a folder within it");
  verb.action([&] {
    const std::vector<std::string> paths = list_files(verb.open_store(), name);
    if (verb.wants_json()) return print_json(paths);
    for (const std::string& path : paths) fmt::print("{}\n", escape(path));
  });
}

void add_cat(Verb& program) {
  Verb& verb = program.add_store_verb("cat", "Print one file of an imported folder, byte for byte",
                                      "checkpoints gpt2 config.json");
  verb.parser().remove_option(verb.parser().get_option("--json"));
  const auto& name = verb.argument("name", "The import");
  const auto& path = verb.argument("path", "The file within it");
  verb.action([&] {
    read_file(verb.open_store(), name, path, [](ByteSpan bytes) {
      if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size())
        throw IoError(errno, "cannot write the output");
    });
  });
}

}  // namespace

void add_file_verbs(Verb& program) {
  for (const auto add : {add_import, add_export, add_files, add_cat}) add(program);
}

}  // namespace tensorcas::cli
