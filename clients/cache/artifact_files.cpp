// Bundles and standalone artifacts as files. The unpacked form is a cache folder of PyTorch's that
// holds one graph.
#include <algorithm>

#include "clients/cache/framing.h"
#include "clients/cache/host.h"
#include "clients/cache/item.h"
#include "clients/files/output.h"
#include "tensorcas/display.h"

namespace tensorcas::cache {
namespace {

namespace fs = std::filesystem;

/// Empty for a type that has no file.
fs::path unpacked_path(const Artifact& artifact) {
  const auto& [type, key, content] = artifact;
  if (type == "aot_autograd") return fs::path("aotautograd") / key / short_hash(content, 16);
  if (type == "inductor")
    return fs::path("fxgraph") / key.substr(1, 2) / key / short_hash(content, 16);
  return type == "autotune" ? key : "";
}

/// The other files there are sources and binaries that a load writes again.
Bundle read_unpacked(const fs::path& folder) {
  std::set<fs::path> paths;
  std::error_code error;
  for (fs::recursive_directory_iterator each(folder, error), end; !error && each != end;
       each.increment(error)) {
    if (each->is_regular_file(error) && !each->path().filename().native().starts_with('.'))
      paths.insert(*each);
  }
  throw_if_failed(error, "list", folder);

  Bundle bundle;
  for (const fs::path& path : paths) {
    const fs::path relative = path.lexically_relative(folder);
    const std::string key = path.parent_path().filename();
    if (*relative.begin() == "aotautograd") bundle.add({"aot_autograd", key, read_blob(path)});
    if (*relative.begin() == "fxgraph") bundle.add({"inductor", key, read_blob(path)});
    if (path.extension() == ".best_config") bundle.add({"autotune", relative, read_blob(path)});
  }
  return bundle;
}

Standalone from_unpacked(const fs::path& folder) {
  const Bundle bundle = read_unpacked(folder);
  const auto& all = bundle.artifacts();
  const auto count = std::ranges::count(all, "aot_autograd", &Artifact::type);
  if (count != 1) {
    throw FormatError("it holds " + std::to_string(count) +
                      " graphs under aotautograd/, and an unpacked artifact has one");
  }
  return {.key = std::ranges::find(all, "aot_autograd", &Artifact::type)->key,
          .payload = bundle.serialize()};
}

}  // namespace

Bytes read_blob(const std::string& path) {
  const files::File file = files::File::open(path);
  return file.read(0, file.size());
}

void write_blob(ByteSpan blob, const std::string& path, bool overwrite) {
  if (path.empty() || path.find('\0') != std::string::npos)
    throw InvalidArgumentError(quote(path) + " does not name a file to write");
  files::Output output(fs::absolute(path), /*is_folder=*/false, overwrite);
  const files::File file = files::File::create(output.draft());
  file.write(0, blob);
  file.sync();
  output.publish();
}

bool is_standalone(const std::string& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) return true;
  const Bytes blob = read_blob(path);
  return FrameReader(blob).number() != 1;  // A bundle's version, where the other has a length.
}

Standalone read_standalone(const std::string& path) {
  std::error_code error;
  Standalone artifact =
      fs::is_directory(path, error) ? from_unpacked(path) : Standalone::parse(read_blob(path));
  artifact.vector_bits = host_vector_bits();
  return artifact;
}

void write_unpacked(const Standalone& artifact, const std::string& folder) {
  if (artifact.is_aot())
    throw InvalidArgumentError("the AOT form cannot be unpacked; export it as a binary");
  if (folder.empty()) throw InvalidArgumentError("name a folder to unpack the artifact into");
  const Bundle ours = Bundle::parse(artifact.payload);
  std::error_code error;
  const Bundle there = fs::exists(folder, error) ? read_unpacked(folder) : Bundle();
  const auto holds = [](const Bundle& bundle, const Artifact& each) {
    return std::ranges::count(bundle.artifacts(), each) != 0;
  };
  // A load skips guards, and takes the first graph that it finds.
  for (const Artifact& each : there.artifacts()) {
    if (each.type == "autotune" || holds(ours, each)) continue;
    throw IoError(EEXIST, quote(folder) + " holds other compiled graphs; choose another folder");
  }
  std::vector<Artifact> missing = ours.artifacts();
  std::erase_if(missing, [&](const Artifact& each) {
    return holds(there, each) || unpacked_path(each).empty();
  });
  // Its own graph comes last, so that the folder loads only once it is whole.
  std::ranges::stable_partition(missing,
                                [](const Artifact& each) { return each.type != "aot_autograd"; });
  for (const Artifact& each : missing) {
    const fs::path path = folder / unpacked_path(each);
    if (!fs::exists(path, error)) write_blob(each.content, path);
  }
}

}  // namespace tensorcas::cache
