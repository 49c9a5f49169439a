#pragma once

// Reads the words and numbers in one part of a name, such as
// "epoch=3-step=1200-val_loss=0.52.ckpt".

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tensorcas {

/// What changes from one checkpoint of a run to the next, and what does not.
class NamePart {
 public:
  /// `text` has no '/', and must outlive this.
  explicit NamePart(std::string_view text);

  /// The text with a NUL for each number that changes.
  std::string pattern() const;
  std::optional<std::uint64_t> step() const { return step_; }
  bool step_is_in_doubt() const { return step_is_in_doubt_; }

  /// It has a number after a word such as "step" or "checkpoint".
  bool counts_progress() const;
  bool counts_only_epochs() const;
  bool is_only_a_number() const;
  /// It is a word such as "seeds" or "multirun".
  bool names_a_sweep() const;
  /// DeepSpeed writes such a folder into a checkpoint, with a step of its own counting.
  bool is_deepspeed_tag() const { return text_.starts_with("global_step"); }
  /// It has a word such as "best" or "last".
  bool has_role() const;
  bool has_changing_number() const;
  /// Whether what follows this offset only tells a run's checkpoints apart.
  bool run_name_may_end_at(std::size_t offset) const;

 private:
  /// A number's kind comes from the word before it.
  enum class Kind { kWord, kStep, kCount, kEpoch, kScore, kFixed, kTime, kFraction, kNumber };
  struct Token {
    std::size_t begin = 0;
    std::size_t end = 0;
    Kind kind = Kind::kWord;
    std::string word{};  ///< In lower case. For a number, the one before it.
    bool changes = false;
  };

  void split();
  void classify_numbers();
  void find_step();
  std::vector<Token*> of_kind(Kind kind);
  std::string_view text_of(const Token& token) const;

  std::string_view text_;
  std::vector<Token> tokens_;
  std::optional<std::uint64_t> step_;
  bool step_is_in_doubt_ = false;
};

/// Whether a higher value of this metric is better, if its name says so: "val_loss", "top1_acc".
std::optional<bool> higher_is_better(std::string_view metric);

bool is_letter_or_digit(char byte);

}  // namespace tensorcas
