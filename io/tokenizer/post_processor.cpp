#include "io/tokenizer/post_processor.hpp"

namespace troupe::tokenizer {

PostProcessor::PostProcessor(const Component& component) {
  if (!component.is_null()) add(component);
}

void PostProcessor::add(const Component& component) {
  const std::string& type = component.type();
  if (type == "Sequence") {
    component.allow_only({"processors"});
    const Component steps = component["processors"];
    for (const Component& step : steps.items()) add(step);
  } else if (type == "TemplateProcessing") {
    add_template(component);
  } else if (type == "ByteLevel") {
    // It adjusts offsets, and no id.
    component.allow_only({"add_prefix_space", "trim_offsets", "use_regex"});
  } else {
    component.refuse_type("ByteLevel, TemplateProcessing and Sequence");
  }
}

void PostProcessor::add_template(const Component& component) {
  component.allow_only({"single", "pair", "special_tokens"});
  if (has_text_) component.refuse("is a second TemplateProcessing, which is not supported; join the two");
  const Component single = component["single"];
  const Component special_tokens = component["special_tokens"];
  for (const Component& piece : single.items()) {
    piece.allow_only({"Sequence", "SpecialToken"});
    if (const Component sequence = piece["Sequence"]; !sequence.is_null()) {
      if (has_text_ || sequence["id"].text() != "A") single.refuse("must hold sequence A once, and no other");
      has_text_ = true;
      continue;
    }
    const Component name = piece["SpecialToken"];
    const Component token = special_tokens[name["id"].text().c_str()];
    const Component ids = token["ids"];
    for (const Component& id : ids.items()) (has_text_ ? after_ : before_).push_back(id.id());
  }
  if (!has_text_) single.refuse("must hold sequence A once, and no other");
}

void PostProcessor::apply(std::vector<int32_t>& ids) const {
  ids.insert(ids.begin(), before_.begin(), before_.end());
  ids.insert(ids.end(), after_.begin(), after_.end());
}

}  // namespace troupe::tokenizer
