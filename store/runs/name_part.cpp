#include "store/runs/name_part.h"

#include <algorithm>
#include <charconv>

namespace tensorcas {
namespace {

// Lists of words, each with a space on both sides.
constexpr std::string_view kStepWords = " step globalstep iter iteration it update ba ";
constexpr std::string_view kCountWords = " checkpoint ckpt chkpt ckp snapshot ";
constexpr std::string_view kEpochWords = " epoch ep ";
constexpr std::string_view kRoleWords = " best last latest final ";
/// Their numbers tell apart runs, data types or the parts of one checkpoint.
constexpr std::string_view kFixedWords =
    " run exp experiment trial seed fold job lr wd bs fp bf int uint float bfloat nf"
    " rank shard part of tp pp dp mp gpu node worker states consolidated v version ";
/// The numbered folders within one of these are runs.
constexpr std::string_view kSweepWords = " multirun sweep seed seeds fold folds trial trials jobs ";
/// These may stand between a run's name and its step.
constexpr std::string_view kFillerWords = " global model weights state val train eval ";
constexpr std::string_view kLowerIsBetter =
    " loss error err perplexity ppl wer cer mse rmse mae nll fid bpb bpc ";
constexpr std::string_view kHigherIsBetter =
    " accuracy acc f auc auroc bleu rouge reward precision recall map iou miou dice psnr ssim ";

bool is_one_of(std::string_view words, const std::string& word) {
  return words.find(' ' + word + ' ') != std::string_view::npos;
}

bool is_decimal_digit(char byte) { return byte >= '0' && byte <= '9'; }

bool is_letter(char byte) {
  return static_cast<unsigned char>(byte) >= 0x80 || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

std::size_t end_of_run(std::string_view text, std::size_t from, bool (*belongs)(char)) {
  return std::find_if_not(text.begin() + from, text.end(), belongs) - text.begin();
}

std::string lower_case(std::string_view word) {
  std::string lower(word);
  for (char& byte : lower)
    byte = byte >= 'A' && byte <= 'Z' ? static_cast<char>(byte | 0x20) : byte;
  return lower;
}

/// "2026-01-02...", "20260102..." or Unix seconds.
bool starts_with_a_date(std::string_view text) {
  const std::size_t digits = end_of_run(text, 0, is_decimal_digit);
  if (digits >= 10 && text[0] == '1') return true;
  if (!text.starts_with("20")) return false;
  if (digits == 8) return text.substr(4, 2) >= "01" && text.substr(4, 2) <= "12";
  return digits > 8 || (digits == 4 && text.size() >= 10 && text[4] == text[7] &&
                        end_of_run(text, 5, is_decimal_digit) == 7 &&
                        end_of_run(text, 8, is_decimal_digit) == 10);
}

}  // namespace

bool is_letter_or_digit(char byte) { return is_letter(byte) || is_decimal_digit(byte); }

std::optional<bool> higher_is_better(std::string_view metric) {
  bool lower = false;
  bool higher = false;
  for (std::size_t begin = 0; begin < metric.size(); ++begin) {
    const std::size_t end = end_of_run(metric, begin, is_letter);
    const std::string word = lower_case(metric.substr(begin, end - begin));
    if (word == "neg" || word == "negative") return std::nullopt;
    lower = lower || is_one_of(kLowerIsBetter, word);
    higher = higher || is_one_of(kHigherIsBetter, word);
    begin = end;
  }
  return lower != higher ? std::optional(higher) : std::nullopt;
}

NamePart::NamePart(std::string_view text) : text_(text) {
  split();
  classify_numbers();
  find_step();
}

void NamePart::split() {
  for (std::size_t begin = 0; begin < text_.size();) {
    if (is_letter(text_[begin])) {
      const std::size_t end = end_of_run(text_, begin, is_letter);
      tokens_.push_back({begin, end, Kind::kWord, lower_case(text_.substr(begin, end - begin))});
    } else if (is_decimal_digit(text_[begin])) {
      Token number{begin, end_of_run(text_, begin, is_decimal_digit), Kind::kNumber};
      if (starts_with_a_date(text_.substr(begin))) {
        number.kind = Kind::kTime;  // It takes the time of day with it, in groups of even length.
        for (std::size_t end = 0; number.end + 1 < text_.size(); number.end = end) {
          end = end_of_run(text_, number.end + 1, is_decimal_digit);
          const std::size_t length = end - number.end - 1;
          if (length != 2 && length != 4 && length != 6) break;
        }
      } else if (text_.substr(number.end).starts_with('.')) {
        const std::size_t end = end_of_run(text_, number.end + 1, is_decimal_digit);
        if (end > number.end + 1) number = {begin, end, Kind::kFraction};
      }
      tokens_.push_back(number);
    } else {
      ++begin;
      continue;
    }
    begin = tokens_.back().end;
  }
}

void NamePart::classify_numbers() {
  const auto word_at = [&](std::size_t i) {
    return i < tokens_.size() && tokens_[i].kind == Kind::kWord ? tokens_[i].word : std::string();
  };
  for (std::size_t i = 0; i < tokens_.size(); ++i) {
    Token& number = tokens_[i];
    if (number.kind == Kind::kWord) continue;
    const std::string& word = number.word = word_at(i - 1);
    const bool is_whole = number.kind == Kind::kNumber;
    const bool has_unit = i + 1 < tokens_.size() && tokens_[i + 1].begin == number.end;
    // After a space, a dash or the like, the number in "run-500" is a step, unlike that in "run5".
    const bool names_a_run = is_one_of(" run exp experiment job ", word);
    const bool is_attached = !word.empty() && tokens_[i - 1].end == number.begin;
    if (is_whole && is_one_of(kStepWords, word)) {
      number.kind = Kind::kStep;
    } else if (is_whole && is_one_of(kCountWords, word)) {
      number.kind = Kind::kCount;
    } else if (is_whole && is_one_of(kEpochWords, word)) {
      number.kind = Kind::kEpoch;
    } else if ((number.kind == Kind::kFraction && higher_is_better(word)) ||
               is_one_of(" samples tokens ", word)) {
      number.kind = Kind::kScore;
    } else if ((is_one_of(kFixedWords, word) && (is_attached || !names_a_run)) ||
               (is_attached && !is_one_of(kFillerWords, word)) ||  // As in "resnet50" or ".h5".
               is_one_of(kRoleWords, word) || (word == "state" && word_at(i - 2) == "rng") ||
               word_at(i + 1) == "of" || (has_unit && is_one_of(" b m bit e ", word_at(i + 1)))) {
      number.kind = Kind::kFixed;
    }
  }
}

void NamePart::find_step() {
  std::vector<Token*> candidates;
  for (const Kind kind : {Kind::kStep, Kind::kCount, Kind::kEpoch}) {
    const std::vector<Token*> found = of_kind(kind);
    for (Token* token : found) token->changes = true;
    if (candidates.empty()) candidates = found;
  }
  // A free number is the step, or else competes with one that it follows, as in "ckpt_1_500".
  const bool has_label = !candidates.empty();
  for (Token* free : of_kind(Kind::kNumber)) {
    if (has_label && (free == tokens_.data() || !(free - 1)->changes)) continue;
    candidates.push_back(free);
    free->changes = true;
  }
  bool follows_step = false;
  for (Token& token : tokens_) {
    follows_step = follows_step || token.changes;
    const bool is_time = token.kind == Kind::kTime;
    token.changes = token.changes || token.kind == Kind::kScore ||
                    (follows_step && (is_time || token.kind == Kind::kFraction)) ||
                    (is_time && candidates.empty());
  }

  step_is_in_doubt_ = candidates.size() > 1;
  if (candidates.size() != 1) return;
  const std::string_view digits = text_of(*candidates.front());
  const std::string_view rest = text_.substr(candidates.front()->end);
  const bool in_thousands = lower_case(rest.substr(0, end_of_run(rest, 0, is_letter))) == "k";
  std::uint64_t number = 0;
  if (std::from_chars(digits.begin(), digits.end(), number).ec == std::errc()) {
    step_ = in_thousands ? 1000 * number : number;
  }
}

std::vector<NamePart::Token*> NamePart::of_kind(Kind kind) {
  std::vector<Token*> found;
  for (Token& token : tokens_) {
    if (token.kind == kind) found.push_back(&token);
  }
  return found;
}

std::string_view NamePart::text_of(const Token& token) const {
  return text_.substr(token.begin, token.end - token.begin);
}

std::string NamePart::pattern() const {
  std::string pattern;
  std::size_t copied = 0;
  for (const Token& token : tokens_) {
    if (!token.changes) continue;
    pattern.append(text_.substr(copied, token.begin - copied)).push_back('\0');
    copied = token.end;
  }
  return pattern.append(text_.substr(copied));
}

bool NamePart::counts_progress() const {
  return std::ranges::any_of(tokens_, [](const Token& token) {
    return token.kind == Kind::kStep || token.kind == Kind::kCount || token.kind == Kind::kEpoch;
  });
}

bool NamePart::counts_only_epochs() const {
  return counts_progress() && std::ranges::none_of(tokens_, [](const Token& token) {
           return token.kind == Kind::kStep || token.kind == Kind::kCount;
         });
}

bool NamePart::names_a_sweep() const {
  return tokens_.size() == 1 && is_one_of(kSweepWords, tokens_.front().word);
}

bool NamePart::is_only_a_number() const {
  return tokens_.size() == 1 && tokens_.front().kind == Kind::kNumber;
}

bool NamePart::has_role() const {
  return std::ranges::any_of(tokens_, [](const Token& token) {
    return token.kind == Kind::kWord && is_one_of(kRoleWords, token.word);
  });
}

bool NamePart::has_changing_number() const { return std::ranges::any_of(tokens_, &Token::changes); }

bool NamePart::run_name_may_end_at(std::size_t offset) const {
  for (const Token& token : tokens_) {
    if (token.end <= offset) continue;
    if (token.begin < offset) return false;
    if (token.kind != Kind::kWord) return token.changes;
    const bool is_extension = text_[token.begin - 1] == '.' && token.end == text_.size();
    const auto is_in = [&](std::string_view words) { return is_one_of(words, token.word); };
    if (!is_extension && !is_in(kStepWords) && !is_in(kCountWords) && !is_in(kEpochWords) &&
        !is_in(kRoleWords) && !is_in(kFillerWords) && !higher_is_better(token.word)) {
      return false;
    }
  }
  return true;
}

}  // namespace tensorcas
