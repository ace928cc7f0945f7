#include "io/tokenizer/metaspace.hpp"

#include <fmt/core.h>

#include "io/tokenizer/unicode.hpp"

namespace troupe::tokenizer {
namespace {

// Old files have add_prefix_space alone.
Metaspace::Prepend read_prepend(const Component& component) {
  const bool adds_prefix = component["add_prefix_space"].flag(true);
  const Component scheme = component["prepend_scheme"];
  if (scheme.is_null()) return adds_prefix ? Metaspace::Prepend::always : Metaspace::Prepend::never;
  if (scheme.text() == "never") return Metaspace::Prepend::never;
  if (scheme.text() != "always" && scheme.text() != "first")
    scheme.refuse(fmt::format("is {}, not one of always, first and never", excerpt(scheme.text())));
  if (!adds_prefix)
    scheme.refuse(fmt::format("is {}, but add_prefix_space is false; remove one of them", scheme.text()));
  return scheme.text() == "always" ? Metaspace::Prepend::always : Metaspace::Prepend::first;
}

}  // namespace

Metaspace::Metaspace(const Component& component)
    : marker(component["replacement"].character()),
      prepend(read_prepend(component)),
      split(component["split"].flag(true)) {
  component.allow_only({"replacement", "str_rep", "add_prefix_space", "prepend_scheme", "split"});
}

}  // namespace troupe::tokenizer
