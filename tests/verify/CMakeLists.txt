foreach(name clock faults)
    add_library(mock_${name} SHARED mock_${name}.c)
    # They are loaded into programs that have no sanitizer's runtime.
    target_compile_options(mock_${name} PRIVATE -fno-sanitize=all)
    target_link_options(mock_${name} PRIVATE -fno-sanitize=all)
endforeach()

add_library(mock_driver SHARED mock_driver.c $<TARGET_OBJECTS:cuda_double>)
target_link_libraries(mock_driver PRIVATE test_reference tutti_virtual_table Threads::Threads)
target_link_options(mock_driver PRIVATE $<TARGET_PROPERTY:cuda_double,LINK_OPTIONS>)
set_target_properties(mock_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver)

find_library(CMOCKA_LIBRARY cmocka REQUIRED)
add_executable(verify_unit unit.c)
target_compile_definitions(verify_unit PRIVATE TEST_TOOLKIT="${CMAKE_CURRENT_SOURCE_DIR}/toolkit")
target_link_libraries(verify_unit PRIVATE tutti_tune ${CMOCKA_LIBRARY})

if(TUTTI_SANITIZE STREQUAL thread)
    return()
endif()
add_test(NAME verify.unit COMMAND verify_unit)
add_python_tests(verify virtual tune real gpu)
set_tests_properties(verify.real verify.gpu PROPERTIES SKIP_REGULAR_EXPRESSION "OK \\(skipped")
