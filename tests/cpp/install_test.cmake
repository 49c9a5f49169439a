set(work ${BUILD}/install-test)
file(REMOVE_RECURSE ${work})

function(run)
  execute_process(COMMAND ${ARGV} WORKING_DIRECTORY ${BUILD} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${work}/prefix)
run(${CMAKE_COMMAND} -S ${SOURCE}/examples/cpp -B ${work}/build -DCMAKE_PREFIX_PATH=${work}/prefix)
run(${CMAKE_COMMAND} --build ${work}/build)
run(${work}/build/buffers ${work}/store)
run(${work}/prefix/bin/tensorcas show ${work}/store run/step-2)

load_cache(${BUILD} READ_WITH_PREFIX "" TENSORCAS_TORCH)
if(NOT TENSORCAS_TORCH)
  return()
endif()

set(ENV{OMP_NUM_THREADS} 1)

function(train store steps output)
  execute_process(COMMAND ${work}/build/train ${work}/${store} ${steps} OUTPUT_VARIABLE printed
                  COMMAND_ERROR_IS_FATAL ANY)
  set(${output} "${printed}" PARENT_SCOPE)
endfunction()

# The trainer dies of SIGPIPE at its first line after `head` has gone, just as a save has begun.
# Its steps are out of reach, so it cannot finish instead.
execute_process(COMMAND ${work}/build/train ${work}/broken 1000000 COMMAND head -n 5 OUTPUT_QUIET
                RESULTS_VARIABLE results)
list(GET results 0 result)
if(NOT result MATCHES "SIGPIPE")
  message(FATAL_ERROR "the trainer was to be killed, but ended with: ${result}")
endif()

# How far it got depends on the scheduler.
execute_process(COMMAND ${work}/prefix/bin/tensorcas ls ${work}/broken OUTPUT_VARIABLE listing
                COMMAND_ERROR_IS_FATAL ANY)
if(NOT listing MATCHES "run/step-([0-9]+)")
  message(FATAL_ERROR "the killed trainer left no checkpoint:\n${listing}")
endif()
math(EXPR steps "${CMAKE_MATCH_1} + 300")

train(broken ${steps} resumed)
train(unbroken ${steps} unbroken)
string(REGEX MATCH "step ${steps}: .*the model is [0-9a-f]+" ending "${unbroken}")
string(FIND "${resumed}" "${ending}" position)
if(NOT ending OR position EQUAL -1 OR NOT resumed MATCHES "^resumed from run/step-")
  message(FATAL_ERROR "the resumed run printed\n${resumed}\nand the unbroken one\n${unbroken}")
endif()
