#include "run/pipeline_copies.hpp"

#include "run/builtin_parts.hpp"
#include "run/seeded_defaults.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::detail {

void PipelineCopies::load() {
  load_pipeline(*study_.pipeline, *study_.options.dtype, &study_.inputs);
}

Pipeline& PipelineCopies::in_dtype(at::ScalarType dtype) {
  if (dtype == study_.options.dtype) {
    return *study_.pipeline;
  }
  if (!copies_.contains(dtype)) {
    std::shared_ptr<Pipeline> copy = study_.pipeline->unloaded_copy();
    if (!copy && asked_for_.contains(dtype)) {
      copy = study_.pipeline_for_dtype(dtype);
    }
    // To load the same one again would replace the weights of the other cells.
    if (!copy || copy == study_.pipeline) {
      return *study_.pipeline;
    }
    load_pipeline(*copy, dtype, nullptr);
    copies_[dtype] = std::move(copy);
  }
  return *copies_[dtype];
}

bool PipelineCopies::ask_for(at::ScalarType dtype) {
  return study_.pipeline_for_dtype && dtype != study_.options.dtype && !loads_any_dtype() &&
         asked_for_.insert(dtype).second;
}

void PipelineCopies::load_pipeline(Pipeline& pipeline, at::ScalarType dtype,
                                   InputSources* inputs) const {
  const StudyOptions& options = study_.options;
  std::optional<SeededDefaults> seeded;
  if (study_.varies(kDtypePart)) {  // every copy must draw the same weights
    seeded.emplace(options.device, options.seed);
  }
  pipeline.load({options.device, dtype, options.seed, study_.workloads, inputs});
  synchronize(options.device);
}

}  // namespace torchlap::detail
