// Reads a tokenizer's files, and writes them anew with the tokens and the chat template that a job asks for.
#pragma once

#include <filesystem>
#include <string>

#include "config/settings.hpp"
#include "core/file.hpp"

namespace troupe {

bool edits_tokenizer(const Settings& settings);

// Whether a file or folder of this name belongs to the tokenizer or its chat templates.
bool is_tokenizer_file(const std::string& name);

FolderContents read_tokenizer_files(const std::filesystem::path& folder);

// Applies, in this order, chat_template or chat_template_path, add_tokens, add_special_tokens, eos_token and
// pad_token. The result names its special tokens itself, so it needs no config.json. `folder` must exist.
void write_edited_tokenizer(const Settings& settings, const std::filesystem::path& source_folder,
                            const std::filesystem::path& folder, bool eos_may_be_new = false);

}  // namespace troupe
