# An image classifier on IDX files.

find_package(ZLIB REQUIRED)

shardgrad_add_sample(train_mlp train_mlp.cpp idx.cpp)
target_link_libraries(train_mlp PRIVATE ZLIB::ZLIB)
