#include "run/pipeline_copies.hpp"

#include <algorithm>

#include "run/builtin_parts.hpp"
#include "tensors/seeded_defaults.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::detail {
namespace {

bool has_overrides(const ResolvedStudy& study) {
  return std::ranges::any_of(study.chosen,
                             [](const Backend& backend) { return !backend.overrides.empty(); });
}

}  // namespace

Warning second_copy_warning(at::ScalarType dtype) {
  return {"it runs on a second copy of the weights, in " + dtype_name(dtype) +
              ", which takes memory beside the first",
          "second_copy"};
}

void PipelineCopies::load() {
  load_pipeline(*study_.pipeline, *study_.options.dtype, &study_.inputs);
}

Pipeline& PipelineCopies::in_dtype(at::ScalarType dtype) {
  if (dtype == study_.options.dtype) {
    return *study_.pipeline;
  }
  if (!copies_.contains(dtype)) {
    Copy copy = make_copy(dtype);
    // To load the same one again would replace the weights of the other cells.
    if (!copy.pipeline || copy.pipeline == study_.pipeline) {
      return *study_.pipeline;
    }
    load_pipeline(*copy.pipeline, dtype, nullptr);
    copies_[dtype] = std::move(copy);
  }
  return *copies_[dtype].pipeline;
}

PipelineCopies::Copy PipelineCopies::make_copy(at::ScalarType dtype) const {
  std::shared_ptr<Pipeline> unloaded = study_.pipeline->unloaded_copy();
  if (study_.study_for_dtype && (unloaded ? has_overrides(study_) : asked_for_.contains(dtype))) {
    Copy copy = copy_from(study_.study_for_dtype(dtype).parts());
    if (copy.pipeline != study_.pipeline) {
      return copy;
    }
  }
  if (!unloaded && study_.pipeline_for_dtype && asked_for_.contains(dtype)) {
    unloaded = study_.pipeline_for_dtype(dtype);
  }
  return {.pipeline = std::move(unloaded)};
}

PipelineCopies::Copy PipelineCopies::copy_from(const StudyParts& remade) const {
  Copy copy{.pipeline = remade.pipeline};
  for (std::size_t i = 0; i < study_.chosen.size(); ++i) {
    try {
      copy.backends[study_.chosen[i].name] = parse_backend(study_.backends[i], remade.defined);
    } catch (const InputError&) {
      continue;  // it is not defined in this dtype, so its cells keep the original
    }
  }
  return copy;
}

const Backend* PipelineCopies::remade_backend(const std::string& name, at::ScalarType dtype) const {
  const auto copy = copies_.find(dtype);
  return copy != copies_.end() && copy->second.backends.contains(name)
             ? &copy->second.backends.at(name)
             : nullptr;
}

bool PipelineCopies::can_ask_for(at::ScalarType dtype) const {
  return (study_.study_for_dtype || study_.pipeline_for_dtype) && dtype != study_.options.dtype &&
         !loads_any_dtype() && !asked_for_.contains(dtype);
}

bool PipelineCopies::ask_for(at::ScalarType dtype) {
  return can_ask_for(dtype) && asked_for_.insert(dtype).second;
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
