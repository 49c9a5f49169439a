// The one way in which a name, a key or a message gets into a report's page.
#pragma once

#include "tensorcas/display.h"

namespace tensorcas::report {

/// Safe between tags and within a quoted attribute. Control characters show as escapes.
inline std::string as_html(std::string_view text) {
  std::string html;
  for (const char letter : escape(text)) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    html += is_markup ? "&#" + std::to_string(int{letter}) + ';' : std::string(1, letter);
  }
  return html;
}

}  // namespace tensorcas::report
