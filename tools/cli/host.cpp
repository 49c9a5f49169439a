#include <unistd.h>

#include "tensorcas/display.h"
#include "tools/cli/run.h"

namespace tensorcas::cli {

void Host::become(const std::string& module, std::vector<std::string> arguments) const {
  // -P keeps the working folder's files from being imported.
  arguments.insert(arguments.begin(), {python, "-P", "-m", module});
  std::vector<char*> words;
  words.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);
  execvp(words.front(), words.data());
  throw IoError(errno,
                "cannot run " + quote(python) + "; this command needs a Python that has tensorcas");
}

}  // namespace tensorcas::cli
