#include "subcommands.hpp"
namespace torchlap::command {
int backends(const Arguments&) { return 1; }
}  // namespace torchlap::command
