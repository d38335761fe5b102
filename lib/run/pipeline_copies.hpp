#pragma once

#include <map>
#include <memory>
#include <set>

#include "run/study_plan.hpp"

namespace torchlap::detail {

/// For a cell that runs on weights which were converted for it.
Warning second_copy_warning(at::ScalarType dtype);

/// The study's pipeline, and the copies of it that cells with another dtype run on.
class PipelineCopies {
 public:
  explicit PipelineCopies(ResolvedStudy& study) : study_(study) {}

  /// Loads the study's own. Throws what it throws.
  void load();
  /// A copy that was loaded in this dtype, or the study's own pipeline if none is needed or to be
  /// had. Throws what making and loading one throws.
  Pipeline& in_dtype(at::ScalarType dtype);
  /// Whether the pipeline has said that its weights follow the dtype of its `load`.
  bool loads_any_dtype() const { return study_.pipeline->unloaded_copy() != nullptr; }
  /// Has `in_dtype` take its copy from `Study::study_for_dtype` or `Study::pipeline_for_dtype`.
  /// False if that changes nothing.
  bool ask_for(at::ScalarType dtype);
  /// Whether `ask_for` would change anything.
  bool can_ask_for(at::ScalarType dtype) const;

  /// The backend of this name, if it was made again with the copy that `in_dtype` gave. Else null.
  const Backend* remade_backend(const std::string& name, at::ScalarType dtype) const;

 private:
  /// A pipeline, with the code that may refer to its model.
  struct Copy {
    std::shared_ptr<Pipeline> pipeline{};
    /// By name, the chosen backends that were made again with it.
    std::map<std::string, Backend> backends{};
  };

  Copy make_copy(at::ScalarType dtype) const;
  Copy copy_from(const StudyParts& remade) const;
  void load_pipeline(Pipeline& pipeline, at::ScalarType dtype, InputSources* inputs) const;

  ResolvedStudy& study_;
  std::map<at::ScalarType, Copy> copies_;
  std::set<at::ScalarType> asked_for_;
};

}  // namespace torchlap::detail
