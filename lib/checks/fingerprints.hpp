#pragma once

#include "results/fingerprints.hpp"

namespace torchlap::detail {

/// Of each output that holds its values plainly. The tolerances allow only for the dtype in which
/// the values are stored.
Fingerprints fingerprints_of(const Outputs& outputs);

/// Widens the tolerances of a timed cell's fingerprints to the precision that its identity says it
/// ran in, and by the loss that it is allowed.
void allow_for_precision(CellResult& cell);

}  // namespace torchlap::detail
