#include "clients/report/page.h"

#include <fmt/core.h>

#include "clients/report/html.h"

namespace tensorcas::report {
namespace {

constexpr std::string_view kHead = R"(<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 14px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; margin: 24px auto;
  max-width: 1100px; padding: 0 16px; overflow-wrap: anywhere }
h1 { font-size: 22px; margin: 0 0 4px } h2 { font-size: 18px } h3 { font-size: 15px; margin: 22px 0 6px }
p { margin: 6px 0 } .note { color: #566070 }
.alarm { background: #fdecea; border-left: 4px solid #c62828; padding: 8px 12px; margin: 12px 0 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(250px, 1fr)); gap: 8px 20px }
figure { margin: 0 } figcaption { font-weight: 600 } figcaption span { font-weight: 400; color: #566070 }
svg { width: 100%; overflow: visible } svg text { font-size: 11px; fill: #566070 }
.axis { stroke: #d5dae1 } .line { fill: none; stroke: #2166ac; stroke-width: 1.6 } .dot { fill: #2166ac }
.gap { fill: #fff; stroke: #566070 } .rule { stroke: #c62828; stroke-dasharray: 3 3 }
.scroll { overflow-x: auto } .map { border-spacing: 1px; font-size: 11px; line-height: 14px }
.map th { font-weight: 400; white-space: nowrap; padding: 0 }
.map tbody th { text-align: right; padding-right: 8px; max-width: 460px; overflow: hidden;
  text-overflow: ellipsis; position: sticky; left: 0; background: #fff }
.map thead th { vertical-align: bottom } .map thead span { writing-mode: vertical-rl; padding: 3px 0 }
.map td { width: 44px; min-width: 12px; height: 14px; padding: 0; text-align: center }
.legend { font-size: 12px; color: #566070 } .legend span { white-space: nowrap; margin-right: 12px }
.legend i { display: inline-block; width: 16px; height: 12px; vertical-align: -1px }
.same { background: #eceff3 } .new { background: #d9ead3 } .other { background: #f6dfa4 }
.m0 { background: #deebf7 } .m1 { background: #c6dbef } .m2 { background: #9ecae1 }
.m3 { background: #6baed6 } .m4 { background: #4292c6 } .m5 { background: #2171b5 }
.m6 { background: #08519c } .m7 { background: #08306b }
.nan { background: #ef9a9a } .nan.first { background: #c62828; color: #fff; font-weight: 700 }
</style>
)";

std::string listed(std::span<const std::string> names) {
  constexpr std::size_t kMostShown = 5;
  std::string html;
  for (const std::string& name : names.first(std::min(names.size(), kMostShown)))
    html += fmt::format("{}<code>{}</code>", html.empty() ? "" : ", ", as_html(name));
  return names.size() > kMostShown ? fmt::format("{} and {} more", html, names.size() - kMostShown)
                                   : html;
}

std::string summary_of(const RunHistory& run) {
  std::uint64_t logical_bytes = 0;
  std::uint64_t stored_bytes = 0;
  std::string problems;
  for (const Column& column : run.columns) {
    logical_bytes += column.logical_bytes;
    stored_bytes += column.stored_bytes;
    if (column.problem.empty()) continue;
    problems +=
        fmt::format("<p class=\"alarm\">The tensors of <code>{}</code> could not be read: {}</p>\n",
                    as_html(column.name), as_html(column.problem));
  }
  const std::string last = as_html(run.columns.back().name);
  std::string html =
      run.columns.size() == 1
          ? fmt::format("<p>One checkpoint, <code>{}</code>, holds", last)
          : fmt::format("<p>{} checkpoints, from <code>{}</code> to <code>{}</code>, hold",
                        run.columns.size(), as_html(run.columns.front().name), last);
  html += fmt::format(" {} and added {} to the store.</p>\n", format_size(logical_bytes),
                      format_size(stored_bytes));
  if (const Column* first = run.first_nan()) {
    html +=
        fmt::format("<p class=\"alarm\"><b>The first NaN is in <code>{}</code></b>, in {}.</p>\n",
                    as_html(first->name), listed(first->nan_keys));
  } else if (problems.empty()) {
    html += "<p class=\"note\">No tensor holds a NaN.</p>\n";
  }
  return html + problems;
}

}  // namespace

std::string label_of(const Column& column) {
  return column.step ? std::to_string(*column.step)
                     : as_html(column.name.substr(column.name.rfind('/') + 1));
}

std::string page_for(const std::string& prefix, std::span<const RunHistory> runs,
                     std::span<const std::string> left_out) {
  const std::string title = prefix.empty() ? "All runs" : as_html(prefix);
  std::string html =
      fmt::format("{}{}<title>{}</title>\n<h1>{}</h1>\n", kPageStart, kHead, title, title);
  for (const RunHistory& run : runs) {
    html += "<section>\n";
    if (runs.size() > 1) html += fmt::format("<h2>{}</h2>\n", as_html(run.columns.back().name));
    html += summary_of(run) + charts_of(run) + map_of(run) + "</section>\n";
  }
  if (!left_out.empty())
    html += fmt::format("<p class=\"note\">Not shown, because each is alone in its run: {}.</p>\n",
                        listed(left_out));
  return html + "</html>\n";
}

}  // namespace tensorcas::report
