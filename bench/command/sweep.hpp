#pragma once

#include <functional>
#include <string>

#include "subcommands.hpp"
#include "torchlap/results/results.hpp"

namespace torchlap::command {

/// Measures once for each line of the file, with the line's arguments added to the others of the
/// command, and prints a GitHub table. Returns 1 if any row failed. Throws InputError.
int run_sweep(const std::string& file, const Arguments& arguments,
              const std::function<Results(const Arguments&)>& measure_row);

}  // namespace torchlap::command
