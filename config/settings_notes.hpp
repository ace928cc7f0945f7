// What was learned from a job's flags and files, but is no setting. It travels among the settings, under
// names that no setting has, so that no file need be read twice. Ranks never see it.
#pragma once

#include "config/settings.hpp"

namespace troupe {

enum class NoteKind {
  unused,   // The text names a flag or a key that has no effect.
  warning,  // The text is a sentence for the user.
  remark,   // Like a warning, but less important.
  pending,  // A value that needs the mesh or the GPUs, such as train_batch_size.
  pinned,   // A setting that the DeepSpeed file states, so that no flag can change it.
};

std::string note_name(NoteKind kind, std::string_view key);
bool is_note(std::string_view name);

// The notes of one kind, by their keys.
GivenSettings notes_in(const GivenSettings& given, NoteKind kind);

GivenSettings without_notes(GivenSettings given);

}  // namespace troupe
