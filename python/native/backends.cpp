#include "bindings.hpp"
#include "context.hpp"
#include "torchlap/attention/bound_kernel.hpp"
#include "torchlap/attention/scope.hpp"
#include "torchlap/calls/replacement.hpp"

namespace torchlap::python {
namespace {

using Default = std::variant<bool, std::int64_t, double, std::string, std::vector<std::int64_t>>;
/// A name, a type and a default.
using DeclaredArgument = std::tuple<std::string, std::string, std::optional<Default>>;

std::vector<c10::IValue> results_of(const py::object& returned) {
  std::vector<c10::IValue> results;
  const auto add = [&](py::handle result) {
    py::detail::make_caster<at::Tensor> tensor;
    results.push_back(tensor.load(result, false) ? c10::IValue(static_cast<at::Tensor&>(tensor))
                                                 : c10::IValue());
  };
  if (py::isinstance<py::tuple>(returned) || py::isinstance<py::list>(returned)) {
    for (const py::handle result : returned) {
      add(result);
    }
  } else {
    add(returned);
  }
  return results;
}

/// The last arguments go by `keywords`, and those before them by position.
attention::Invoke invoke_of(py::object function, py::tuple keywords) {
  return [function = hold(std::move(function)),
          keywords = hold(std::move(keywords))](const std::vector<c10::IValue>& arguments) {
    throw_if_halted();
    return with_gil([&] {
      const py::tuple values(arguments.size());
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        values[i] = to_python(arguments[i]);
      }
      const auto returned = py::reinterpret_steal<py::object>(
          PyObject_Vectorcall(function->ptr(), PySequence_Fast_ITEMS(values.ptr()),
                              arguments.size() - py::len(*keywords), keywords->ptr()));
      if (!returned) {
        throw py::error_already_set();
      }
      return results_of(returned);
    });
  };
}

Backend kernel_backend(const std::string& name, py::object function,
                       const std::vector<DeclaredArgument>& arguments, py::tuple keywords,
                       bool log_sum_exp) {
  attention::Signature signature{.name = name, .results = {{.type = "Tensor"}}};
  for (const auto& [argument, type, fallback] : arguments) {
    attention::Argument& added = signature.arguments.emplace_back(argument, type);
    if (fallback) {
      added.default_value =
          std::visit([](const auto& held) { return c10::IValue(held); }, *fallback);
    } else if (added.is_optional()) {
      added.default_value = c10::IValue();
    }
  }
  if (log_sum_exp) {
    signature.results.push_back({"log_sum_exp", "Tensor"});
  }
  return {.name = name,
          .attention = attention::bound_kernel(
              std::move(signature), invoke_of(std::move(function), std::move(keywords)))};
}

Backend plain_backend(std::string name, Params params, std::optional<py::function> make_context,
                      bool changes_operators, bool changes_values,
                      std::map<std::string, std::string> environment,
                      std::vector<Params> configurations) {
  Backend backend{.name = std::move(name),
                  .params = std::move(params),
                  .environment = std::move(environment),
                  .configurations = std::move(configurations)};
  if (make_context) {
    backend.overrides.emplace_back(
        context_override(std::move(*make_context), changes_operators, changes_values));
  }
  return backend;
}

/// Through `parse_backend`, which unlike `+` gives a kernel its `layout` and `align`.
Backend combine_backends(Backend first, Backend second, std::string name) {
  first.name = "first";
  second.name = "second";
  Backend both = parse_backend("first+second", {first, second});
  both.name = std::move(name);
  return both;
}

std::vector<std::pair<std::string, std::string>> describe_backend(const Backend& backend) {
  std::vector<std::pair<std::string, std::string>> facts;
  for (auto& [topic, text] : attention::describe_arguments(backend.attention.value())) {
    facts.emplace_back(std::move(topic), std::move(text));
  }
  return facts;
}

py::cpp_function with_kernel(const py::function& function) {
  return py::cpp_function(
      [function, selection = attention::current_selection(), swaps = detail::lend_swaps()](
          const py::args& arguments, const py::kwargs& keywords) {
        const attention::Scope scope(selection);
        const std::shared_ptr<void> lent = swaps();
        return function(*arguments, **keywords);
      });
}

}  // namespace

void bind_backends(py::module_& native) {
  py::class_<Backend>(native, "Backend")
      .def(py::init(&plain_backend))
      .def_readonly("name", &Backend::name)
      .def("combine", combine_backends)
      .def("describe", describe_backend);
  native.def("parse_backend", [](const std::string& text) { return parse_backend(text); });
  native.def("is_kernel",
             [](const std::string& name) { return attention::find_kernel(name).has_value(); });
  native.def("kernel_backend", kernel_backend);
  native.def("kernel_names", attention::kernel_names);
  native.def("with_kernel", with_kernel);
}

}  // namespace torchlap::python
