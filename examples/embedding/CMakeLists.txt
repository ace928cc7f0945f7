# cmake -S . -B build -DCMAKE_PREFIX_PATH=WHERE_TROUPE_IS_INSTALLED && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(troupe_examples LANGUAGES CXX)

if(NOT TARGET troupe::troupe)
  find_package(troupe 0.1 REQUIRED)
endif()

foreach(example feed_rows pair_gather remote_steps)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE troupe::troupe)
endforeach()

# Only an app with actors of its own needs CAF, which has no CMake package.
find_library(CAF_CORE caf_core)
if(CAF_CORE)
  find_package(Threads REQUIRED)
  add_executable(own_actors own_actors.cpp)
  target_link_libraries(own_actors PRIVATE troupe::troupe ${CAF_CORE} Threads::Threads)
endif()
