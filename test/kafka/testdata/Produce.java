import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.*;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends a record for each key, and prints the partitions that they went to. Input and output are JSON. */
public class Produce {
    public record Input(String topic, List<String> keys) {}

    public static void main(String[] args) throws Exception {
        var json = new ObjectMapper();
        var input = json.readValue(System.in, Input.class);
        var sends = new HashMap<String, Future<RecordMetadata>>();
        try (var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", args[0]), new StringSerializer(), new StringSerializer())) {
            input.keys().forEach(key -> sends.put(key, producer.send(new ProducerRecord<>(input.topic(), key, ""))));
        }
        var partitions = new HashMap<String, Integer>();
        for (var send : sends.entrySet()) {
            partitions.put(send.getKey(), send.getValue().get().partition());
        }
        json.writeValue(System.out, partitions);
    }
}
