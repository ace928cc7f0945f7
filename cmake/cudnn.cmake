# Gives the CUDA module cuDNN's attention. cuDNN is loaded at run time, so the build needs only its headers and
# those of its C++ frontend. The object library troupe_cudnn holds the one source that includes them or, if
# either is missing, one that declines every call.

set(TROUPE_CUDNN_FRONTEND "" CACHE PATH "The folder that holds cudnn_frontend.h; if empty, found or downloaded")

# Every wheel of a release holds the same headers, so one serves all hosts. No code in it is run.
set(frontend_version 1.22.1)
set(frontend_wheel_sha256 9e91a5d3264a53dff379801cf7fd79a97bedca2712295fe099b778ce36d64a54)

# Sets `result` to whether `folder` holds a frontend no older than the pinned one.
function(troupe_frontend_is_usable folder result)
  set(version 0)
  if(EXISTS ${folder}/cudnn_frontend_version.h)
    file(STRINGS ${folder}/cudnn_frontend_version.h lines REGEX "^#define CUDNN_FRONTEND_[A-Z]+_VERSION [0-9]+")
    string(REGEX MATCHALL "[0-9]+" parts "${lines}")
    list(JOIN parts . version)
  endif()
  if(version VERSION_LESS frontend_version)
    set(${result} FALSE PARENT_SCOPE)
  else()
    set(${result} TRUE PARENT_SCOPE)
  endif()
endfunction()

# Sets `result` to the folder of the frontend's headers, or to nothing.
function(troupe_find_frontend result)
  if(TROUPE_CUDNN_FRONTEND)
    set(folder ${TROUPE_CUDNN_FRONTEND})
    troupe_frontend_is_usable(${folder} usable)
    if(NOT usable)
      message(FATAL_ERROR "TROUPE_CUDNN_FRONTEND (${folder}) holds no cudnn_frontend.h of version "
        "${frontend_version} or later. Leave it empty to have one downloaded.")
    endif()
  else()
    find_path(installed_frontend cudnn_frontend.h HINTS ${CUDAToolkit_INCLUDE_DIRS} NO_CACHE)
    set(folder ${installed_frontend})
    troupe_frontend_is_usable(${folder} usable)
  endif()
  if(NOT usable)
    set(download ${PROJECT_BINARY_DIR}/cudnn-frontend-${frontend_version})
    set(folder ${download}/include)
    troupe_unpack_wheel(${download} nvidia-cudnn-frontend==${frontend_version} ${frontend_wheel_sha256} include)
    troupe_frontend_is_usable(${folder} usable)
  endif()
  if(NOT usable)
    set(folder "")
  endif()
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

find_path(TROUPE_CUDNN_INCLUDE cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS} DOC "The folder of cuDNN 9's headers")
set(frontend_include "")
troupe_read_version(cudnn_version ${TROUPE_CUDNN_INCLUDE} cudnn_version.h "CUDNN_MAJOR;CUDNN_MINOR")
if(cudnn_version VERSION_GREATER_EQUAL 9.18)
  troupe_find_frontend(frontend_include)
endif()

set(cudnn_folder ${PROJECT_SOURCE_DIR}/kernels/cuda/cudnn)
if(frontend_include)
  add_library(troupe_cudnn OBJECT ${cudnn_folder}/frontend.cpp)
  target_include_directories(troupe_cudnn SYSTEM PRIVATE ${frontend_include} ${TROUPE_CUDNN_INCLUDE})
  target_compile_definitions(troupe_cudnn
    PRIVATE NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING CUDNN_FRONTEND_SKIP_JSON_LIB
    INTERFACE TROUPE_HAS_CUDNN)
  # Another copy of the frontend in the process must not share this one's state. Planning needs no speed.
  target_compile_options(troupe_cudnn PRIVATE -fvisibility=hidden -O1)
  target_link_libraries(troupe_cudnn PUBLIC ${CMAKE_DL_LIBS})

  # Lets the build tree's programs load a cuDNN that lies outside the system's library path.
  find_file(TROUPE_CUDNN_LIBRARY libcudnn.so.9 NO_DEFAULT_PATH
    HINTS ${TROUPE_CUDNN_INCLUDE}/../lib ${TROUPE_CUDNN_INCLUDE}/../lib64)
  if(TROUPE_CUDNN_LIBRARY)
    cmake_path(GET TROUPE_CUDNN_LIBRARY PARENT_PATH cudnn_library_folder)
    target_link_options(troupe_cudnn INTERFACE "$<BUILD_INTERFACE:LINKER:-rpath,${cudnn_library_folder}>")
  endif()
else()
  message(WARNING "Building without cuDNN, so attention may be slower on Hopper and later data-centre GPUs. "
    "To change that, set TROUPE_CUDNN_INCLUDE to the headers of cuDNN 9.18 or later (now "
    "${TROUPE_CUDNN_INCLUDE}) and, if pip cannot download them, TROUPE_CUDNN_FRONTEND to its frontend's.")
  add_library(troupe_cudnn OBJECT ${cudnn_folder}/no_frontend.cpp)
endif()
target_include_directories(troupe_cudnn SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(troupe_cudnn PUBLIC troupe_core)
