#pragma once

#include <string>
#include <vector>

#include "torchlap/run/study.hpp"

namespace torchlap::detail {

/// Throws InputError for a bad name, no value or the same value twice.
void require_valid_axis(const StudyAxis& axis);
/// Reads "batch=1,2,4". Throws InputError.
StudyAxis parse_axis(const std::string& text);

/// Each workload at each point, the last axis changing fastest. They keep their names, by which a
/// pipeline may know them. Throws InputError if they are too many.
std::vector<Workload> at_each_point(std::vector<Workload> workloads,
                                    const std::vector<StudyAxis>& axes);

/// `name` with a word such as "batch=4" for each value, in place of any that it has for that axis.
std::string name_at(const std::string& name, const Params& point);
/// What results call the workload.
inline std::string full_name(const Workload& workload) {
  return name_at(workload.name, workload.point);
}

}  // namespace torchlap::detail
