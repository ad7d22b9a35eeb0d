"""Fine-tunes a pretrained ResNet on a folder of images by class, and exports the weights with the best F1."""

import argparse

import towerpack as tp
import keras
import keras_hub
import tensorflow as tf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="holds CLASS/IMAGE, or train/CLASS/IMAGE and val/CLASS/IMAGE")
parser.add_argument("--preset", default="hf://timm/resnet18.a1_in1k", help="KerasHub's name for the network")
parser.add_argument("--size", type=int, default=128, help="the side to which images are resized")
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()
train, val = tp.dataset.ImageFolder.train_and_validation(args.folder, resize=args.size)
tp.logger.set_logger_dir("train_log/finetune", action="b")
net = keras_hub.models.ImageClassifier.from_preset(args.preset, num_classes=len(train.classes), name="net")
net.preprocessor.image_size = None  # it need only normalise


class Classifier(tp.ModelDesc):
    def inputs(self) -> list[tf.TensorSpec]:
        image = tf.TensorSpec([None, args.size, args.size, 3], tf.uint8, "image")
        return [image, tf.TensorSpec([None], tf.int32, "label")]

    def build_graph(self, image: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        batch = {"images": net.preprocessor.image_converter(image), "labels": tf.one_hot(label, len(train.classes))}
        batch = keras.layers.MixUp(alpha=0.2)(batch)  # only in training
        logits = net(batch["images"])
        tf.gather(train.classes, tf.argmax(tf.nn.softmax(logits, name="probabilities"), axis=1), name="class")
        return tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(batch["labels"], logits))

    def optimizer(self) -> tf.compat.v1.train.Optimizer:
        return tp.apply_variable_groups(keras.optimizers.AdamW(), [tp.VariableGroup(".*backbone/.*", rate_factor=0.1)])


batches, val_batches = tp.BatchData(train, min(32, len(train))), tp.BatchData(val, 64, remainder=True)
f1 = tp.KerasMetrics(keras.metrics.F1Score("macro", name="f1"), "label", "probabilities")
scores = [f1, tp.ConfusionMatrix("label", "probabilities", train.classes)]
schedule = tp.CosineHyperParamSetter("learning_rate", 3e-3, warmup_steps=len(batches) * args.epochs // 10)
callbacks = [schedule, tp.InferenceRunner(val_batches, scores), tp.MaxSaver("validation_f1", filename="best")]
config = tp.TrainConfig(dataflow=batches, model=Classifier(), callbacks=callbacks, max_epoch=args.epochs)
tp.launch_train_with_config(config, tp.SimpleTrainer())

best = "train_log/finetune/best"
print(tp.evaluate(Classifier(), best, val_batches, scores))  # which also redraws the matrix
served = tp.PredictConfig(Classifier(), input_names="image", output_names=["class", "probabilities"], session_init=best)
tp.ModelExporter(served).export_serving("train_log/finetune/saved_model")
