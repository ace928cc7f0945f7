// Which files of a dataset make a config's split, by the rules of the datasets library. It works on names, so
// it serves a folder and a repository on the hub alike.
#pragma once

#include <functional>

#include "io/data/files/data_files.hpp"
#include "io/data/files/file_listing.hpp"

namespace troupe {

// Gives the text of one of the listed files.
using ReadListedFile = std::function<std::string(const std::string& name)>;

// Whether a card's configs or save_to_disk's files describe the dataset. The top folder's files are enough.
bool describes_its_splits(const std::string& dataset, const FileListing& files, const ReadListedFile& read);

// The result's paths are among `files`. Throws InputError, naming the choices, for a missing config or split.
DataFiles files_of_split(const std::string& dataset, const FileListing& files, const ReadListedFile& read,
                         const SplitChoice& choice);

}  // namespace troupe
