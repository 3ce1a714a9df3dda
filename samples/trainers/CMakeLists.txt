# The programs that train and run the language models.

add_library(samples_trainer STATIC
  classifier_loss.cpp evaluation.cpp folder_files.cpp hold_out.cpp lora.cpp memory_plan.cpp
  run_folder.cpp run_identity.cpp trainer.cpp)
shardgrad_configure(samples_trainer)
target_link_libraries(samples_trainer PUBLIC samples_corpus)

foreach(program generate train_classifier train_gpt)
  shardgrad_add_sample(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE samples_trainer)
endforeach()
