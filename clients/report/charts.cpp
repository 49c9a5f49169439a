// Draws one small chart for each metric of a run, and two for the bytes that it has stored.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "clients/report/html.h"
#include "clients/report/page.h"

namespace tensorcas::report {
namespace {

/// One value for each checkpoint. It is NaN where the meta has a null, and nothing where it has
/// none.
using Series = std::vector<std::optional<double>>;

constexpr double kLeft = 62;
constexpr double kRight = 272;
constexpr double kTop = 10;
constexpr double kBottom = 100;

/// By step if the steps rise, and otherwise evenly.
std::vector<double> horizontal_places(const RunHistory& run) {
  std::vector<double> places;
  for (const Column& column : run.columns)
    places.push_back(column.step ? static_cast<double>(*column.step) : -1);
  if (places.front() < 0 ||
      std::ranges::adjacent_find(places, std::greater_equal()) != places.end()) {
    for (std::size_t i = 0; i < places.size(); ++i) places[i] = static_cast<double>(i);
  }
  const double first = places.front();
  const double range = places.back() - first;
  for (double& place : places)
    place = kLeft + (kRight - kLeft) * (range > 0 ? (place - first) / range : 0.5);
  return places;
}

/// Empty if no value is a number. Bytes are drawn from zero up.
std::string chart_of(const RunHistory& run, const std::string& title, const Series& series,
                     bool is_bytes) {
  const auto show = [&](double value) {
    return is_bytes ? format_size(static_cast<std::uint64_t>(value)) : fmt::format("{:.4g}", value);
  };
  double low = is_bytes ? 0 : HUGE_VAL;
  double high = -HUGE_VAL;
  double last = 0;
  for (const std::optional<double>& value : series) {
    if (!value || std::isnan(*value)) continue;
    low = std::min(low, *value);
    high = std::max(high, last = *value);
  }
  if (low > high) return "";

  const std::vector<double> places = horizontal_places(run);
  std::string path;
  std::string marks;
  bool is_joined = false;
  for (std::size_t i = 0; i < series.size(); ++i) {
    if (!series[i]) continue;
    const double value = *series[i];
    const bool is_gap = std::isnan(value);
    // Halves keep the range finite.
    const double share = is_gap       ? 0
                         : high > low ? (value / 2 - low / 2) / (high / 2 - low / 2)
                                      : 0.5;
    const double y = kBottom - (kBottom - kTop) * share;
    if (!is_gap) path += fmt::format("{}{:.1f} {:.1f}", is_joined ? 'L' : 'M', places[i], y);
    is_joined = !is_gap;
    marks += fmt::format(
        R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{}"><title>{}: {}</title></circle>)",
        is_gap ? "gap" : "dot", places[i], y, series.size() > 60 ? 1.2 : 2.4,
        as_html(run.columns[i].name), is_gap ? "not a number" : show(value));
  }
  if (const Column* nan = run.first_nan()) {
    marks +=
        fmt::format(R"(<path class="rule" d="M{:.1f} {}V{}"><title>The first NaN</title></path>)",
                    places[nan - run.columns.data()], kTop - 4, kBottom);
  }
  const auto text = [](double x, double y, const char* anchor, const std::string& html) {
    return fmt::format(R"(<text x="{}" y="{}" text-anchor="{}">{}</text>)", x, y, anchor, html);
  };
  return fmt::format(R"(<figure><figcaption>{} <span>{}</span></figcaption>)", as_html(title),
                     show(last)) +
         fmt::format(R"(<svg viewBox="0 0 280 120" role="img" aria-label="{}">)", as_html(title)) +
         fmt::format(R"(<path class="axis" d="M{0} {1}H{2}M{0} {3}H{2}"/>)", kLeft, kTop, kRight,
                     kBottom) +
         text(kLeft - 6, kTop + 4, "end", show(high)) +
         text(kLeft - 6, kBottom + 4, "end", show(low)) +
         text(kLeft, kBottom + 16, "start", label_of(run.columns.front())) +
         text(kRight, kBottom + 16, "end", label_of(run.columns.back())) +
         fmt::format(R"(<path class="line" d="{}"/>{}</svg></figure>)", path, marks) + '\n';
}

}  // namespace

std::string charts_of(const RunHistory& run) {
  std::map<std::string, Series> metrics;
  Series added;
  Series total;
  double sum = 0;
  for (const Column& column : run.columns) {
    for (const auto& [key, value] : column.metrics)
      metrics.try_emplace(key, run.columns.size()).first->second[added.size()] = value;
    added.emplace_back(static_cast<double>(column.stored_bytes));
    total.emplace_back(sum += static_cast<double>(column.stored_bytes));
  }
  std::string html = "<h3>Metrics and stored bytes</h3>\n<div class=\"charts\">\n";
  for (const auto& [key, series] : metrics) html += chart_of(run, key, series, /*is_bytes=*/false);
  html += chart_of(run, "added by each checkpoint", added, /*is_bytes=*/true);
  html += chart_of(run, "added so far", total, /*is_bytes=*/true) + "</div>\n";
  if (metrics.empty())
    html += "<p class=\"note\">Numbers in a checkpoint's meta would be drawn here too.</p>\n";
  return html;
}

}  // namespace tensorcas::report
