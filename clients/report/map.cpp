// Draws the map of a run: a row for each module and a column for each checkpoint, coloured by how
// far the module has moved since the checkpoint before.

#include <fmt/core.h>

#include <cmath>

#include "clients/report/html.h"
#include "clients/report/page.h"

namespace tensorcas::report {
namespace {

/// Shades go by the logarithm, between the least and the greatest change that the run has.
class Scale {
 public:
  static constexpr int kShades = 8;

  explicit Scale(const RunHistory& run) {
    for (const Column& column : run.columns) {
      for (const auto& [row, cell] : column.cells) {
        if (cell.nans > 0 || !std::isnormal(cell.relative_change)) continue;
        least_ = std::min(least_, cell.relative_change);
        greatest_ = std::max(greatest_, cell.relative_change);
      }
    }
  }

  int shade_of(double change) const {
    if (change >= greatest_) return change > 0 ? kShades - 1 : 0;
    if (change <= least_) return 0;
    const double share =
        (std::log(change) - std::log(least_)) / (std::log(greatest_) - std::log(least_));
    return std::min(static_cast<int>(kShades * share), kShades - 1);
  }

  std::string legend() const {
    if (greatest_ == 0) return "";
    std::string shades;
    for (int shade = 0; shade < kShades; ++shade)
      shades += fmt::format(R"(<i class="m{}"></i>)", shade);
    return fmt::format("<span>{:.2g} {} {:.2g}</span> ", least_, shades, greatest_);
  }

 private:
  double least_ = INFINITY;
  double greatest_ = 0;
};

/// Its class, and what it says when the pointer rests on it.
std::pair<std::string, std::string> look_of(const Cell& cell, const Scale& scale,
                                            bool is_first_nan) {
  if (cell.nans > 0) return {is_first_nan ? "nan first" : "nan", fmt::format("{} NaN", cell.nans)};
  if (cell.kind == Cell::Kind::kNew) return {"new", "first saved"};
  if (cell.kind == Cell::Kind::kUnchanged) return {"same", "unchanged"};
  if (cell.kind == Cell::Kind::kUnmeasured) return {"other", "changed, and not measured"};
  return {fmt::format("m{}", scale.shade_of(cell.relative_change)),
          fmt::format("{:.3g}", cell.relative_change)};
}

}  // namespace

std::string map_of(const RunHistory& run) {
  if (run.rows.empty()) return "";
  const Scale scale(run);
  std::string html =
      "<h3>How far each layer moved</h3>\n<p class=\"note\">The norm of the change since the "
      "checkpoint before, over the norm of the tensors that changed.</p>\n<p class=\"legend\">" +
      scale.legend();
  for (const auto& [look, meaning] :
       {std::pair("same", "unchanged"), std::pair("new", "first saved"),
        std::pair("other", "not measured"), std::pair("nan first", "first NaN"),
        std::pair("nan", "later NaNs")}) {
    html += fmt::format(R"(<span><i class="{}"></i> {}</span> )", look, meaning);
  }
  html += "</p>\n<div class=\"scroll\"><table class=\"map\">\n<thead><tr><th></th>";
  for (const Column& column : run.columns) {
    html += fmt::format(R"(<th scope="col" title="{}"><span>{}</span></th>)", as_html(column.name),
                        label_of(column));
  }
  html += "</tr></thead>\n<tbody>\n";
  const Column* first_nan = run.first_nan();
  for (std::size_t row = 0; row < run.rows.size(); ++row) {
    html += fmt::format(R"(<tr><th scope="row" title="{0}">{0}</th>)", as_html(run.rows[row]));
    for (const Column& column : run.columns) {
      const auto cell = column.cells.find(row);
      if (cell == column.cells.end()) {
        html += "<td></td>";
        continue;
      }
      const bool is_first_nan = &column == first_nan && cell->second.nans > 0;
      const auto [look, meaning] = look_of(cell->second, scale, is_first_nan);
      html += fmt::format(R"(<td class="{}" title="{}: {}">{}</td>)", look, label_of(column),
                          meaning, is_first_nan ? "&times;" : "");
    }
    html += "</tr>\n";
  }
  return html + "</tbody>\n</table></div>\n";
}

}  // namespace tensorcas::report
