import com.fasterxml.jackson.databind.ObjectMapper;
import io.debezium.connector.AbstractSourceInfo;
import io.debezium.data.Envelope;
import io.debezium.data.Json;
import io.debezium.data.Uuid;
import io.debezium.transforms.outbox.EventRouter;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.connect.data.*;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.storage.*;

/**
 * Takes rows of an outbox table down Debezium's path: a change record, the outbox router,
 * Connect's converters and the producer. It prints the topic of each. Input and output are JSON.
 */
public class Route {
    /** The settings are a connector's, with the router's under "transforms.outbox.". */
    public record Row(Map<String, String> settings, String payloadType, long capturedAt,
                      String id, String aggregatetype, String aggregateid, String type, byte[] payload) {}

    public static void main(String[] args) throws Exception {
        var json = new ObjectMapper();
        var topics = new ArrayList<String>();
        try (var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", args[0]), new ByteArraySerializer(), new ByteArraySerializer())) {
            for (var row : json.readValue(System.in, Row[].class)) {
                try (var router = new EventRouter<SourceRecord>()) {
                    router.configure(under("transforms.outbox.", row.settings()));
                    topics.add(producer.send(convert(router.apply(change(row)), row.settings())).get().topic());
                }
            }
        }
        json.writeValue(System.out, topics);
    }

    /** The record that the PostgreSQL connector makes of an insert. */
    static SourceRecord change(Row row) {
        Schema payloadSchema = switch (row.payloadType()) {
            case "jsonb" -> Json.builder().optional().build();
            case "bytea" -> Schema.OPTIONAL_BYTES_SCHEMA;
            default -> Schema.OPTIONAL_STRING_SCHEMA;
        };
        Object payload = row.payload() == null ? null
                : row.payloadType().equals("bytea") ? ByteBuffer.wrap(row.payload()) : new String(row.payload(), StandardCharsets.UTF_8);
        var table = SchemaBuilder.struct().name("db.public.outboxevent.Value").optional()
                .field("id", Uuid.schema()).field("aggregatetype", Schema.STRING_SCHEMA).field("aggregateid", Schema.OPTIONAL_STRING_SCHEMA)
                .field("type", Schema.STRING_SCHEMA).field("payload", payloadSchema).build();
        var after = new Struct(table).put("id", row.id()).put("aggregatetype", row.aggregatetype())
                .put("aggregateid", row.aggregateid()).put("type", row.type()).put("payload", payload);
        var source = SchemaBuilder.struct().field(AbstractSourceInfo.TIMESTAMP_KEY, Schema.INT64_SCHEMA).build();
        var envelope = Envelope.defineSchema().withName("db.public.outboxevent.Envelope").withRecord(table).withSource(source).build();
        var value = envelope.create(after, new Struct(source).put(AbstractSourceInfo.TIMESTAMP_KEY, row.capturedAt()), Instant.ofEpochMilli(row.capturedAt()));
        return new SourceRecord(Map.of(), Map.of(), "db.public.outboxevent", envelope.schema(), value);
    }

    /** What a Connect worker does between the transforms and its producer. */
    static ProducerRecord<byte[], byte[]> convert(SourceRecord record, Map<String, String> settings) throws Exception {
        var topic = record.topic();
        var headers = new RecordHeaders();
        try (var converter = new SimpleHeaderConverter()) {
            record.headers().forEach(h -> headers.add(h.key(), converter.fromConnectHeader(topic, h.key(), h.schema(), h.value())));
        }
        var key = converter("key", settings).fromConnectData(topic, headers, record.keySchema(), record.key());
        var value = converter("value", settings).fromConnectData(topic, headers, record.valueSchema(), record.value());
        return new ProducerRecord<>(topic, record.kafkaPartition(), record.timestamp(), key, value, headers);
    }

    static Converter converter(String part, Map<String, String> settings) throws Exception {
        var name = settings.getOrDefault(part + ".converter", StringConverter.class.getName());
        var converter = (Converter) Class.forName(name).getConstructor().newInstance();
        converter.configure(under(part + ".converter.", settings), part.equals("key"));
        return converter;
    }

    static Map<String, String> under(String prefix, Map<String, String> settings) {
        var found = new HashMap<String, String>();
        settings.forEach((name, value) -> {
            if (name.startsWith(prefix)) {
                found.put(name.substring(prefix.length()), value);
            }
        });
        return found;
    }
}
