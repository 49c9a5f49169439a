#include "clients/files/saving_order.h"

#include <algorithm>
#include <cstring>
#include <map>

namespace tensorcas::files {

void sort_in_saving_order(std::span<fs::directory_entry> entries) {
  const auto has_number = [](const fs::path& path) {
    return path.stem().native().find_first_of("0123456789") != std::string::npos;
  };
  const auto time_of = [](const fs::path& path) {
    std::error_code unreadable;  // Which counts as oldest.
    return fs::last_write_time(path, unreadable);
  };
  std::map<fs::path, fs::file_time_type> newest_of_kind;
  for (const fs::path& path : entries) {
    if (!has_number(path)) continue;
    const fs::file_time_type time = time_of(path);
    fs::file_time_type& newest = newest_of_kind.try_emplace(path.extension(), time).first->second;
    newest = std::max(newest, time);
  }
  std::map<fs::path, int> rank;
  for (const fs::path& path : entries) {
    const auto newest = newest_of_kind.find(path.extension());
    const bool has_no_place = !has_number(path) && newest != newest_of_kind.end();
    rank[path] = !has_no_place ? 0 : time_of(path) < newest->second ? -1 : 1;
  }
  std::ranges::sort(entries, [&](const fs::path& a, const fs::path& b) {
    return rank[a] != rank[b] ? rank[a] < rank[b] : strverscmp(a.c_str(), b.c_str()) < 0;
  });
}

}  // namespace tensorcas::files
