#pragma once

#include "attention/binding/signature.hpp"

namespace torchlap::attention::detail {

/// The value of each argument, in order, with None for the query, key, value and output. The
/// problem is as the function gets it: in a layout that it takes, with a mask only if it takes one,
/// and causal or with a window only as its arguments can say. Throws InputError for a parameter
/// that is missing or of another type.
std::vector<c10::IValue> bind_arguments(const Binding& binding, const Problem& problem);

/// The parameter of the argument's name, as its type. Throws InputError.
c10::IValue read_parameter(const std::string& function, const Argument& argument,
                           const Params& params);

}  // namespace torchlap::attention::detail
