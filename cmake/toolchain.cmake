# Compiler settings, and the function that makes a source folder into a library.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Programs are compiled as libraries are, so that both can use one precompiled header.
set(CMAKE_CXX_COMPILE_OPTIONS_PIE ${CMAKE_CXX_COMPILE_OPTIONS_PIC})
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let several checkouts share one cache. Precompiled headers are cached only with that sloppiness.
  set(CMAKE_CXX_COMPILER_LAUNCHER
    env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()

# Designated initialisers leave out the fields that keep their defaults.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -fno-semantic-interposition)
# In a unity build, GCC takes every source for a header.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
string(COMPARE EQUAL "${CMAKE_CXX_COMPILER_ID} ${CMAKE_SYSTEM_PROCESSOR}" "GNU x86_64" troupe_is_gcc_on_x86)
# From 12.3 on, GCC sets this by the level of optimisation, and a precompiled header would then serve only one level.
if(troupe_is_gcc_on_x86 AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 12.3)
  add_compile_options(-mvzeroupper)
endif()
if(TROUPE_WERROR)
  add_compile_options(-Werror)
endif()

# Compiles a target's sources together, folder by folder, so that they instantiate their templates once. A source with
# options of its own stays apart.
function(troupe_unite target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TROUPE_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()

# troupe_folder(NAME [PUBLIC libraries...] [PRIVATE libraries...]) builds troupe_NAME from this folder.
function(troupe_folder name)
  cmake_parse_arguments(ARG "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$|/api/library/[^/]*$")
  # What needs NVIDIA's or Arrow's libraries goes into the modules that cuda.cmake and arrow.cmake build.
  file(GLOB_RECURSE module_sources CONFIGURE_DEPENDS cuda/*.cpp nccl/*.cpp arrow/*.cpp)
  list(REMOVE_ITEM sources ${module_sources})
  add_library(troupe_${name} STATIC ${sources})
  troupe_unite(troupe_${name})
  target_include_directories(troupe_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_precompile_headers(troupe_${name} REUSE_FROM product_headers)
  target_link_libraries(troupe_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# For a folder with no loop over tokens or weights.
function(troupe_optimise_lightly target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  # From GCC 13 on, -O2 implies this, and the precompiled header was made with -O2.
  if(troupe_is_gcc_on_x86 AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-munroll-only-small-loops>)
  endif()
endfunction()
