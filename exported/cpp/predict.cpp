// Usage: predict MODEL IMAGE
#include <onnxruntime_cxx_api.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>

using nlohmann::json;

// Reads the axes of `shape` from `axis` on as nested lists, and advances `values` past them.
json read_nested_list(const float*& values, const std::vector<int64_t>& shape, size_t axis) {
  if (axis == shape.size()) return *values++;
  json list = json::array();
  for (int64_t index = 0; index < shape[axis]; index++) list.push_back(read_nested_list(values, shape, axis + 1));
  return list;
}

// Runs `session` on an upright 8-bit `rgb` image, and returns its detections as `muntin predict` prints them.
json detect_objects(Ort::Session& session, cv::Mat& rgb) {
  Ort::AllocatorWithDefaultOptions allocator;
  auto metadata = session.GetModelMetadata().LookupCustomMetadataMapAllocated("muntin", allocator);
  if (!metadata) throw std::runtime_error("This is not a muntin model.");
  json classes = json::parse(metadata.get())["classes"];
  json detections = json::array();

  const char* input_name = "image";
  int64_t image_shape[] = {rgb.rows, rgb.cols, 3};
  auto image = Ort::Value::CreateTensor<uint8_t>(allocator.GetInfo(), rgb.data, rgb.total() * 3, image_shape, 3);
  std::vector<std::string> output_names = session.GetOutputNames();
  std::vector<const char*> name_pointers;
  for (auto& name : output_names) name_pointers.push_back(name.c_str());
  auto outputs = session.Run(Ort::RunOptions(), &input_name, &image, 1, name_pointers.data(), name_pointers.size());

  for (size_t index = 0; index < output_names.size(); index++) {
    auto& name = output_names[index];
    auto shape = outputs[index].GetTensorTypeAndShapeInfo().GetShape();
    if (name == "labels") {
      auto labels = outputs[index].GetTensorData<int64_t>();
      for (int64_t row = 0; row < shape[0]; row++) detections[row]["label"] = classes[labels[row]];
    } else {
      auto values = outputs[index].GetTensorData<float>();
      std::string key = name == "boxes" ? "box" : name == "scores" ? "score" : name;
      for (int64_t row = 0; row < shape[0]; row++) detections[row][key] = read_nested_list(values, shape, 1);
    }
  }
  return detections;
}

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("Usage: predict MODEL IMAGE");
  cv::Mat image = cv::imread(argv[2], cv::IMREAD_COLOR | cv::IMREAD_ANYDEPTH);  // Upright, in BGR order.
  if (image.empty()) throw std::runtime_error("The image cannot be read.");
  if (image.depth() != CV_8U) throw std::runtime_error("The image has over 8 bits a channel. Use `muntin predict`.");
  cv::cvtColor(image, image, cv::COLOR_BGR2RGB);

  static char no_telemetry[] = "ORT_DISABLE_TELEMETRY=1";
  putenv(no_telemetry);
  Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
  environment.DisableTelemetryEvents();
  Ort::Session session(environment, std::filesystem::path(argv[1]).c_str(), Ort::SessionOptions());
  std::cout << json{{"image", argv[2]}, {"detections", detect_objects(session, image)}} << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
