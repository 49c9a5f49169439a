// completion, and the scripts that it prints. completion.h has the answers that they ask for.
#include "tools/cli/verb.h"

namespace tensorcas::cli {
namespace {

constexpr const char* kBashScript = R"script(_tensorcas() {
  local line=${COMP_LINE:0:COMP_POINT} kind word candidate
  COMPREPLY=()
  {
    IFS=$'\t' read -r kind word
    # Bash replaces only $2, which is what follows the last = or : of the word, or an open quote.
    local settled=${word%"${2//\\/}"}
    while IFS=$'\t' read -r candidate _; do
      candidate=${candidate#"$settled"}
      if [[ ${line%"$2"} != *[\'\"] ]]; then
        printf -v candidate %q "$candidate"
      elif [[ $candidate == *[\'\"\$\`\\!]* ]]; then
        continue # It could end the quote, or run a command.
      fi
      COMPREPLY+=("$candidate")
    done
  } < <("${1/#\~/$HOME}" __complete "$line" 2>/dev/null)
  if [[ $kind == paths ]]; then compopt -o default; fi
  if [[ ${COMPREPLY[0]-} == */ ]]; then compopt -o nospace; fi
}
complete -F _tensorcas tensorcas
)script";

constexpr const char* kZshScript = R"script(#compdef tensorcas
_tensorcas() {
  local line="${(j: :)words[1,CURRENT-1]} ${compstate[quote]}$PREFIX"
  local -a answer=("${(@f)$(${~words[1]} __complete "$line" 2>/dev/null)}")
  local -a candidates=("${(@)answer[2,-1]}")
  case $answer[1] in
    paths*) _files ;;
    names*)
      compadd -S '' -- ${(M)candidates:#*/}
      compadd -- ${candidates:#*/}
      ;;
    *)
      candidates=("${(@)candidates/$'\t'/:}")
      _describe tensorcas candidates
      ;;
  esac
}
if [[ $funcstack[1] == _tensorcas ]]; then _tensorcas; else compdef _tensorcas tensorcas; fi
)script";

constexpr const char* kFishScript = R"script(function __tensorcas_complete
    set -l answer (tensorcas __complete (commandline -cp | string collect) 2>/dev/null)
    if string match -q 'paths*' -- $answer[1]
        __fish_complete_path (commandline -ct)
    else
        string join \n -- $answer[2..]
    end
end
complete --command tensorcas --no-files --arguments '(__tensorcas_complete)'
)script";

}  // namespace

void add_completion_verb(Verb& program) {
  Verb& verb = program.add_verb(
      "completion",
      {"Print a script with which a shell completes these commands.",
       "With the script, the Tab key completes commands, options, paths, and the names in a store "
       "that is a folder. Put one of the lines below into ~/.bashrc, into ~/.zshrc after compinit, "
       "or into ~/.config/fish/config.fish.",
       {"source <(tensorcas completion bash)", "source <(tensorcas completion zsh)",
        "tensorcas completion fish | source"}});
  const auto& shell = verb.argument("SHELL", "The shell, which is bash, zsh or fish.");
  verb.expect("SHELL", CLI::IsMember({"bash", "zsh", "fish"}), "bash, zsh or fish");
  verb.action([&] {
    fmt::print("{}", shell == "bash" ? kBashScript : shell == "zsh" ? kZshScript : kFishScript);
  });
}

}  // namespace tensorcas::cli
