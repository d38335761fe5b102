#pragma once

#include "calls/site.hpp"
#include "torchlap/results/results.hpp"
#include "torchlap/run/backend.hpp"

namespace torchlap::detail {

class BoundCell;
using Replacements = std::vector<std::shared_ptr<const Replacement>>;

/// The backend's replacements for a model's calls. Of two for one target, the later holds.
Replacements swaps_of(const Backend& backend);

/// While it lives, the sites are in force on this thread, and Python's modules call them.
class InstalledSites {
 public:
  InstalledSites(const std::shared_ptr<Sites>& sites, const Params& params, bool is_sample);
  InstalledSites(const InstalledSites&) = delete;
  InstalledSites& operator=(const InstalledSites&) = delete;
  ~InstalledSites() { uninstall(); }

 private:
  void uninstall();

  SitesInForce in_force_;
  std::vector<std::shared_ptr<void>> installed_;
};

/// Says how many calls each swap took and declined. Gives the reason if one took none.
std::optional<std::string> report_swaps(BoundCell& cell, CellResult& result);

/// After timing, and one more untimed run: TorchScript may have compiled a swap's target away.
void report_lost_calls(const BoundCell& cell, CellResult& result);

/// Saves each swap's call of this number, from 1, as FOLDER/WORKLOAD.SWAP.NUMBER.safetensors. The
/// backend must be in force.
void save_swapped_calls(BoundCell& cell, std::int64_t number, const std::filesystem::path& folder,
                        CellResult& result);

}  // namespace torchlap::detail
