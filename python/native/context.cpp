#include "context.hpp"

#include "torchlap/core/error.hpp"
#include "torchlap/run/foreign_trial.hpp"

namespace torchlap::python {
namespace {

class EnteredContext {
 public:
  explicit EnteredContext(const py::object& manager) : leave_(hold(manager.attr("__exit__"))) {
    manager.attr("__enter__")();
  }
  EnteredContext(const EnteredContext&) = delete;
  EnteredContext& operator=(const EnteredContext&) = delete;

  ~EnteredContext() {
    notice_signals();  // or Ctrl-C would be raised in __exit__, before it has restored anything
    try {
      with_gil([&] { (*leave_)(py::none(), py::none(), py::none()); });
    } catch (const std::exception& error) {
      halt(std::string("a backend may still be in force, since its __exit__ raised ") +
           error.what());
    }
  }

 private:
  Held leave_;
};

}  // namespace

std::shared_ptr<void> enter(const py::object& manager) {
  return std::make_shared<EnteredContext>(manager);
}

Override context_override(py::function make, bool changes_operators, bool changes_values) {
  const Held held = hold(std::move(make));
  const auto apply = [held](const OverrideContext& /*context*/) {
    throw_if_halted();
    return with_gil([&] { return enter((*held)()); });
  };
  return detail::ForeignOverride{apply, held.get(), changes_operators, changes_values};
}

}  // namespace torchlap::python
