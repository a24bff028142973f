import com.fasterxml.jackson.databind.ObjectMapper;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Prints the first records of some topics of one partition. Input and output are JSON, with bytes in base64. */
public class Consume {
    public record Input(List<String> topics, int records) {}

    public record Output(String topic, byte[] key, byte[] value, Map<String, byte[]> headers) {}

    public static void main(String[] args) throws Exception {
        var json = new ObjectMapper();
        var input = json.readValue(System.in, Input.class);
        var output = new ArrayList<Output>();
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "auto.offset.reset", "earliest", "check.crcs", true);
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.assign(input.topics().stream().map(topic -> new TopicPartition(topic, 0)).toList());
            while (output.size() < input.records()) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var headers = new HashMap<String, byte[]>();
                    record.headers().forEach(header -> headers.put(header.key(), header.value()));
                    output.add(new Output(record.topic(), record.key(), record.value(), headers));
                }
            }
        }
        json.writeValue(System.out, output);
    }
}
